package share

import (
	"context"
	"os"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

func (b builder) protection(p table.Protection) builder {
	return b.extension(tagProtection, func(b builder) builder { return b.flag(p.Referenced).text(p.WhyNot) })
}

func (p *parser) protection() table.Protection {
	return table.Protection{Referenced: p.flag(), WhyNot: p.text()}
}

// A deletion is an agent.Deletion as it crosses the socket.
type deletion struct {
	key   kind.Key
	parts kind.Parts
	at    wallTime
}

func (b builder) deletion(d *deletion) builder {
	return append(b.u8(uint8(d.key.Kind)), d.key.ID[:]...).u8(uint8(d.parts)).u64(uint64(d.at))
}

func (p *parser) deletion() *deletion {
	key := kind.Key{Kind: kind.Kind(p.u8()), ID: [16]byte(p.take(16))}
	return &deletion{key, kind.Parts(p.u8()), wallTime(p.u64())}
}

// newReferences gives an agent a table, unless its port has no kernel behind it. One that takes no references has a Port
// of 0 too, but must drop those that it inherits: the kernel would go on telling its joiners that the port is a member.
func newReferences(cfg *agent.Config, kernel kernelref.Config) *kernelref.Table {
	t := kernelref.New(kernel)
	if kernel.Port != 0 || cfg.WhyNoReferences != "" {
		cfg.References = t
	}
	return t
}

// keptFiles are the Files of a kernelref.Table, in a process that only keeps its references alive.
type keptFiles []*os.File

// replace keeps a later owner's files, which include all that this member handed to it.
func (k *keptFiles) replace(files []*os.File) {
	if len(files) > 0 {
		k.close()
		*k = files
	}
}

func (k *keptFiles) take() (files []*os.File) {
	files, *k = *k, nil
	return files
}

func (k *keptFiles) close() { closeFiles(k.take()) }

func closeFiles(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// adopt takes in the references that a member has kept.
func (o *owner) adopt(files []*os.File) { o.agent.Adopted(o.references.Adopt(files)) }

func (l *remoteLink) Deleted(d agent.Deletion) {
	l.out.send(&frame{verb: verbDeleted, deletion: &deletion{d.Key, d.Parts, wallTimeOf(d.At)}})
}

// Deleted tells the agent of a Delete that was seen on the port. During a hand-over it waits for the next agent.
func (t *holds) Deleted(ctx context.Context, d agent.Deletion) error {
	for !t.sendDeletion(d) {
		if _, err := t.Status(ctx); err != nil { // answered once there is an agent
			return err
		}
	}
	return nil
}

func (t *holds) sendDeletion(d agent.Deletion) (sent bool) {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	if t.link != nil {
		t.link.Deleted(d)
	}
	return t.link != nil
}
