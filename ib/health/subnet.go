package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// askSubnet makes the checks that send MADs.
func (e *exam) askSubnet(ctx context.Context) {
	wantsSA, wantsPeer := !e.cfg.SkipSA, e.cfg.Peer != ""
	if !wantsSA && !wantsPeer {
		return
	}
	// A user who may not open the port still gets the answers of sysfs. But a peer was asked for, and so must be tried.
	if e.port.Problem != nil && !wantsPeer {
		e.add(e.check("sa").skip("the port cannot be opened: " + e.port.Problem.Error()))
		return
	}
	port, err := e.cfg.Host.OpenListed(e.port)
	if err != nil {
		name := "sa"
		if wantsPeer {
			name = "peer"
		}
		e.add(e.check(name).failWith(err, seeKernelLog))
		return
	}
	defer port.Close()
	// The time starts only now, so that the SA is not blamed for a host that is slow to read sysfs.
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(e.cfg.Timeout, DefaultTimeout))
	defer cancel()
	if wantsSA {
		if r, _ := SA(ctx, port); !e.add(r) {
			return
		}
	}
	if wantsPeer {
		e.add(e.peer(ctx, port))
	}
}

func isSilence(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, mad.ErrTimeout)
}

func since(start time.Time) time.Duration { return time.Since(start).Round(10 * time.Microsecond) }

// SA runs only the check "sa". The Result says whether the SA answers the port before ctx ends. The check asks for
// ClassPortInfo, which even a hardened SA serves, and returns that answer too.
func SA(ctx context.Context, port mad.Port) (_ Result, info mad.ClassPortInfo) {
	here := check{port.Name(), "sa"}
	client, err := sa.Dial(port, sa.Config{})
	if err != nil {
		return here.failWith(err, seeKernelLog), info
	}
	defer client.Close()
	start := time.Now()
	switch err := client.Get(ctx, &info); {
	case err == nil:
		return here.pass("answered in %v", since(start)), info
	case isSilence(err):
		local, _ := port.Attr() // it has just been read, to address the request
		return here.result(Fail, fmt.Sprintf("no answer from LID %v", local.SMLID),
			"see whether the subnet manager is stopped or overloaded (its log is /var/log/opensm.log), and restart it if so"), info
	default:
		return here.failWith(err, startAnSM), info
	}
}

// peer asks the performance agent, which every port has. Unlike an SMP, that request needs no key, works from a virtual
// function, and obeys partitions as data does.
func (e *exam) peer(ctx context.Context, port mad.Port) Result {
	here := e.check("peer")
	peer, path, err := e.pathToPeer(ctx, port)
	switch {
	case errors.Is(err, topology.ErrNoNode):
		return here.result(Fail, fmt.Sprintf("the SA knows no node %.64q", e.cfg.Peer), "check the name, and that the peer is up and shares a partition")
	case errors.Is(err, sa.StatusNoRecords):
		return here.result(Fail, fmt.Sprintf("the SA has no path to %v", peer), "see that both are in the partition, one as a full member")
	case errors.Is(err, context.DeadlineExceeded):
		return here.result(Fail, fmt.Sprintf("the SA did not say in time where %.64q is", e.cfg.Peer),
			"under a hardened SA, give the LID or port GUID of a peer that is up, or the SM_Key")
	case err != nil:
		return here.failWith(err, "check how the peer is named")
	}
	perf, err := mad.DialPerf(port, mad.ClientConfig{})
	if err != nil {
		return here.failWith(err, seeKernelLog)
	}
	defer perf.Close()
	start := time.Now()
	_, err = perf.ClassPortInfo(ctx, mad.PerfTarget{LID: path.DLID, SL: path.SL, PKey: path.PKey, GUID: path.DGID.GUID()})
	switch {
	case err == nil, errors.As(err, new(mad.Status)): // a refusal is an answer too
		return here.pass("%v answered in %v", peer, since(start))
	case isSilence(err):
		return here.result(Fail, fmt.Sprintf("no answer from %v at LID %v", peer, path.DLID), "see whether that node runs, and trace the way to it")
	}
	return here.failWith(err, seeKernelLog)
}

// pathToPeer takes the first of the peer's ports to which there is a path. It prefers any other to the local port.
// It also returns what to call the peer.
func (e *exam) pathToPeer(ctx context.Context, port mad.Port) (name string, path sa.PathRecord, _ error) {
	name = strings.TrimSpace(e.cfg.Peer)
	client, err := sa.Dial(port, sa.Config{SMKey: e.cfg.SMKey})
	if err != nil {
		return name, path, err
	}
	defer client.Close()
	ask := func(to sa.PathRecord) error {
		path = to
		path.SLID = e.port.LID
		if e.cfg.PKey != 0 {
			path.PKey = e.cfg.PKey.Full()
		}
		return client.Get(ctx, &path)
	}
	// An address needs no NodeRecord, which a hardened SA would not give.
	if to, ok := e.peerAddress(name); ok {
		if err := ask(to); !errors.Is(err, sa.StatusNoRecords) && !errors.Is(err, sa.StatusInvalidGID) {
			return name, path, err
		}
	}
	peers, err := e.findPeer(ctx, &topology.Finder{SA: client, Names: e.cfg.Names}, name)
	if len(peers) > 1 {
		peers = slices.DeleteFunc(slices.Clone(peers), func(p *topology.Port) bool { return p.GUID == e.port.GUID })
	}
	for _, peer := range peers {
		name, err = peer.Node.String(), ask(sa.PathRecord{DLID: peer.LID})
		if !errors.Is(err, sa.StatusNoRecords) {
			break
		}
	}
	return name, path, err
}

// peerLookups lets the ports that see the same nodes share one search for the peer. A name costs the SA's table of all
// nodes, which is megabytes on a large subnet, and every host's probe asks for it.
type peerLookups struct {
	byView sync.Map // from a subnetView to a *peerLookup
}

// A subnetView is equal for ports to which the SA shows the same nodes.
type subnetView struct {
	// sm names the subnet, since separate subnets often have the same prefix and the same LIDs.
	sm mad.GUID
	// pkeys is the port's P_Key table as text. It is empty for a full member of the default partition, which sees every node.
	pkeys string
}

type peerLookup struct {
	done  chan struct{} // closed once the other fields are set
	ports []*topology.Port
	err   error
}

// findPeer returns a slice that other ports read too.
func (e *exam) findPeer(ctx context.Context, finder *topology.Finder, peer string) ([]*topology.Port, error) {
	sm, err := finder.Find(ctx, e.port.SMLID.String())
	if errors.Is(err, topology.ErrNoNode) { // the SM has just moved, or a partition hides it
		return finder.Find(ctx, peer)
	} else if err != nil {
		return nil, err
	}
	view := subnetView{sm: sm[0].GUID}
	if !slices.Contains(e.pkeys, mad.DefaultPKey) {
		view.pkeys = fmt.Sprint(e.pkeys)
	}
	stored, isUnderWay := e.peers.byView.LoadOrStore(view, &peerLookup{done: make(chan struct{})})
	lookup := stored.(*peerLookup)
	if !isUnderWay {
		lookup.ports, lookup.err = finder.Find(ctx, peer)
		close(lookup.done)
	}
	select {
	case <-lookup.done:
		return lookup.ports, lookup.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

var plainLID = regexp.MustCompile(`^([0-9]+|0x[0-9a-fA-F]{1,4})$`)

// peerAddress returns the far end of a path, if text is plainly a LID or a GUID.
func (e *exam) peerAddress(text string) (sa.PathRecord, bool) {
	if plainLID.MatchString(text) {
		lid, err := mad.ParseLID(text)
		return sa.PathRecord{DLID: lid}, err == nil && lid.IsUnicast()
	}
	guid, err := mad.ParseGUID(text)
	return sa.PathRecord{DGID: mad.MakeGID(e.port.GIDPrefix, guid)}, err == nil && guid != 0
}
