#pragma once

#include "checks/parting.h"

namespace guard {

std::vector<std::string> advise_on_mismatch(const Mismatch& mismatch, const Parting& parting);

}  // namespace guard
