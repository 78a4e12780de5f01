#include "checks/seating.h"

namespace guard {

std::vector<Finding> check_seating(const Roster& /*roster*/, const std::vector<Wait>& /*waits*/) {
  return {};
}

}  // namespace guard
