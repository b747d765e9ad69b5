package kind

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Kind is a sort of registration. The values are stored in journals.
type Kind uint8

// The kinds that this version knows.
const (
	Multicast Kind = 1 + iota
	Service
	Inform
)

// Known reports whether this version can serve k.
func (k Kind) Known() bool { return k >= Multicast && k <= Inform }

// A Key names one record at the SA: an MGID, a service's ID and P_Key, or a trap number.
type Key struct {
	Kind Kind
	ID   [16]byte
}

func (k Key) String() string { return k.rules().name(k) }

// Replaceable reports whether the SA stores just what the holders of k say. They must then all say the same, and can
// replace it. The record of any other kind is the SA's answer.
func (k Key) Replaceable() bool { return k.Kind == Service }

// Parts are the pieces of a record that are held apart, which are a membership's JoinState bits.
type Parts uint8

// Whole is the only part of a service or a subscription.
const Whole Parts = 1

// Has reports whether p includes all of q.
func (p Parts) Has(q Parts) bool { return p&q == q }

func (p Parts) several() bool { return bits.OnesCount8(uint8(p)) > 1 }

// Flags qualify a Wish. The values are stored in journals.
type Flags uint8

// All of these concern multicast.
const (
	// Create makes the group if it is missing.
	Create Flags = 1 << iota
	// Exact makes the zero fields of the Record count against an existing group.
	Exact
	// Wait makes a first join wait for the group instead of failing.
	Wait
	// LeaveIPoIB lets the port leave a group that the kernel may need.
	LeaveIPoIB
	// OnBehalf holds a group for a program that has joined it without the agent. Only a release deletes the record: it
	// stays when the hold's client dies or closes.
	OnBehalf

	// LastingFlags of a granted hold apply until the port's last release.
	LastingFlags = Create | LeaveIPoIB
	knownFlags   = Create | Exact | Wait | LeaveIPoIB | OnBehalf
)

// A Wish is what a holder wants of a key. It is comparable, and free of anything that the SM can change.
type Wish struct {
	Key   Key
	Parts Parts
	Flags Flags
	// Record is in wire format, without the port's GID. It is empty where the Key says everything.
	Record string
}

// Check refuses a wish that is malformed, or that this version cannot serve. All other functions rely on it.
func (w Wish) Check() error {
	if !w.Key.Kind.Known() || w.Flags&^knownFlags != 0 {
		return fmt.Errorf("%w: the port's agent is older than this program; restart the process that owns it", errors.ErrUnsupported)
	}
	return w.Key.rules().check(w)
}

// Conflict compares w with a record that the SA has, or is about to get. The empty record conflicts with nothing.
func (w Wish) Conflict(record string) error { return w.Key.rules().conflict(w, record) }

// rules are what differs from kind to kind.
type rules interface {
	name(Key) string
	check(Wish) error
	conflict(w Wish, record string) error

	set(*Exchange) (record string, have Parts, err error)
	remove(*Exchange) (had bool, err error)
	list(x *Exchange, byTable bool) (Listing, error)
}

var rulesOf = [...]rules{Multicast: multicast{}, Service: service{}, Inform: inform{}}

func (k Key) rules() rules { return rulesOf[k.Kind] }

// Ignored explains a request that gets no answer from an SA which answers others.
func (k Kind) Ignored() *Fault { return ignoredFaults[k] }

var ignoredFaults = [...]*Fault{
	Multicast: ignoredFault("groups", "sa_etm_max_num_mcgs"),
	Service:   ignoredFault("services", "sa_etm_max_num_srvcs"),
	Inform:    ignoredFault("subscriptions", "sa_etm_max_num_event_subs"),
}

func ignoredFault(what, setting string) *Fault {
	return Reword(fmt.Sprintf("the SA is not answering this request; it may be overloaded, and a hardened one ignores a port's %s "+
		"beyond %s, so check the SM's log or release some", what, setting), ErrNoSA, sa.ErrIgnored)
}
