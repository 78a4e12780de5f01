// Keeps Python's id() as cheap as it is without an audit hook. PyTorch hashes tensors by it, several times
// for each parameter in a step, and Python builds an event of every call as soon as any hook exists.
#pragma once

namespace guard {

// Once, with the GIL, just before libguard adds its hook. It does nothing if the program has one.
void spare_id_the_audit();

// The program is adding a hook, which must see every call from now on.
void audit_id_again();

}  // namespace guard
