#include "checks/allocation.h"

namespace guard {

std::vector<Finding> check_allocation(const Roster& /*roster*/, const std::vector<Wait>& /*waits*/) {
  return {};
}

}  // namespace guard
