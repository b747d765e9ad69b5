package hold

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// Notices wait for names for at most lookUpPatience in all in each lookUpPeriod, so a slow SA cannot make them queue.
const (
	lookUpPatience = time.Second
	lookUpPeriod   = 10 * time.Second
)

// A directory tells which node a notice is about. It remembers nodes, since the SA forgets one before it reports it down.
type directory struct {
	client *sa.Client

	mu        sync.Mutex // guards the rest
	byGUID    map[mad.GUID]*sa.NodeRecord
	periodEnd time.Time
	waited    time.Duration // in this period
}

func newDirectory(client *sa.Client) *directory {
	return &directory{client: client, byGUID: map[mad.GUID]*sa.NodeRecord{}}
}

// learnAll leaves nodes nameless if the SA will not list them. Notices matter more than their names.
func (d *directory) learnAll(ctx context.Context) {
	nodes, _ := tool.NodeTable(ctx, d.client)
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range nodes {
		guid := nodes[i].NodeInfo.PortGUID
		d.byGUID[guid] = cmp.Or(d.byGUID[guid], &nodes[i])
	}
}

// subjectOf returns nil if the notice is about no node, or about one that cannot be told. LIDs are not remembered, since
// they pass to other ports.
func (d *directory) subjectOf(ctx context.Context, n *sa.Notice) *sa.NodeRecord {
	if lid, ok := n.SubjectLID(); ok && lid.IsUnicast() {
		return d.ask(ctx, &sa.NodeRecord{LID: lid})
	}
	gid, ok := n.SubjectGID()
	if !ok || gid.IsMulticast() || gid.GUID() == 0 {
		return nil
	}
	if n.Trap != sa.TrapPortDown {
		d.ask(ctx, &sa.NodeRecord{NodeInfo: mad.NodeInfo{PortGUID: gid.GUID()}})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byGUID[gid.GUID()]
}

func (d *directory) ask(ctx context.Context, node *sa.NodeRecord) *sa.NodeRecord {
	start := time.Now()
	patience := d.patienceAt(start)
	if patience <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := d.client.Get(ctx, node)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.waited += time.Since(start)
	if err != nil {
		return nil
	}
	d.byGUID[node.NodeInfo.PortGUID] = node
	return node
}

func (d *directory) patienceAt(now time.Time) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.After(d.periodEnd) {
		d.periodEnd, d.waited = now.Add(lookUpPeriod), 0
	}
	return lookUpPatience - d.waited
}
