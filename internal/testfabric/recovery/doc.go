// Package recovery has only tests, of what package ib does when the SM, the port or the owning process changes. What
// is held must come back, and what was released must stay gone.
package recovery
