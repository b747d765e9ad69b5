// Package refs makes the kernel count a group's holders among its own, so that neither side's leave cuts off the other.
// It takes references after a group's Set, and leaves the group's Delete to the kernel. docs/internals/references.md says why.
package refs
