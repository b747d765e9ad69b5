// Package umad reaches the InfiniBand ports of a Linux host through the kernel's ib_umad, with no C library.
//
// [Ports] lists the ports and says which can serve. [Open] returns one as a [mad.Port], on which the other packages
// of this module build their clients. On other systems both return [errors.ErrUnsupported].
//
// docs/setup.md covers permissions, port names and special adapters.
package umad
