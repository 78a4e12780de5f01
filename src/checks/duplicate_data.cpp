#include "checks/duplicate_data.h"

namespace guard {

std::vector<Finding> check_duplicate_data(const Roster& /*roster*/, const std::vector<Wait>& /*waits*/) {
  return {};
}

}  // namespace guard
