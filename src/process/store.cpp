#include "process/store.h"

#include "journal/hash.h"
#include "process/memory.h"
#include "process/symbols.h"
#include "process/torch_layout.h"

namespace guard {
namespace {

constinit Import<void*> prefix_store_table("_ZTVN4c10d11PrefixStoreE");
constinit Import<void*> tcp_store_table("_ZTVN4c10d8TCPStoreE");
constinit Import<void*> file_store_table("_ZTVN4c10d9FileStoreE");
constinit Import<char> with_current_strings(
    "_ZN4c10d9FileStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEi");

}  // namespace

uint64_t tcp_address(const std::string& host, int port) {
  const bool local = host == "localhost" || host == "127.0.0.1" || host == "::1" || host == "0.0.0.0";
  return hash_of(std::string_view(local ? "localhost" : host), port);
}

std::optional<StorePath> read_store_path(const void* store) {
  if (!with_current_strings || store == nullptr) return std::nullopt;
  StorePath path;
  // The outermost prefix names the group, unless it is a device such as "cuda/". Then the next one does.
  int name_depth = 0;
  for (int depth = 0; is_a(store, prefix_store_table); ++depth) {
    const auto& prefix = field_at<std::string>(store, torch_layout::kPrefixStorePrefix);
    path.prefixes = mix(path.prefixes, prefix);
    if (depth == 0 && prefix.find_first_not_of("abcdefghijklmnopqrstuvwxyz") + 1 == prefix.size())
      name_depth = 1;
    if (depth == name_depth && prefix.ends_with('/')) path.group_name = prefix.substr(0, prefix.size() - 1);
    store = field_at<const void*>(store, torch_layout::kPrefixStoreInner);
    if (store == nullptr) return std::nullopt;
  }
  if (is_a(store, tcp_store_table)) {
    path.host = field_at<std::string>(store, torch_layout::kTcpStoreHost);
    path.port = field_at<uint16_t>(store, torch_layout::kTcpStorePort);
    path.address = tcp_address(path.host, path.port);
  } else if (is_a(store, file_store_table)) {
    path.address = hash_of(std::string_view(field_at<std::string>(store, torch_layout::kFileStorePath)));
  }
  return path;
}

}  // namespace guard
