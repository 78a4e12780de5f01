#include "checks/batch_size.h"

namespace guard {

std::vector<Finding> check_batch_size(const Roster& /*roster*/, const std::vector<Wait>& /*waits*/) {
  return {};
}

}  // namespace guard
