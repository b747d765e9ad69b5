package table

import "github.com/madrigal-ib/madrigal/internal/agent/kind"

// A release waits for its key's Delete.
type release struct {
	session *Session
	serial  uint64
}

func (e *entry) acknowledgeReleases() {
	for _, r := range e.releases {
		if r.session.IsCurrent() {
			r.session.listener.Released(r.serial)
		}
	}
	e.releases = nil
}

// awaitsDelete reports whether a release has left e with a Delete ahead of it or under way.
func (t *Table) awaitsDelete(e *entry) bool {
	if e.holds.empty() {
		return (e.tomb.maybe != 0 || e.job != nil) && !e.mustStay() && e.tomb.refusal == nil
	}
	return t.unwanted(e)&^e.wanted() != 0
}

// Released lists the keys that a release has left at the SA so far.
func (t *Table) Released() (keys []kind.Key) {
	for _, e := range t.all() {
		if t.awaitsDelete(e) || e.tomb.refusal != nil {
			keys = append(keys, e.key)
		}
	}
	return keys
}

// Deletion says how the Delete of a key stands. It is done unless it is pending or there is a refusal.
func (t *Table) Deletion(key kind.Key) (pending bool, refusal *kind.Fault) {
	if e := t.entries[key]; e != nil {
		return t.awaitsDelete(e), e.tomb.refusal
	}
	return false, nil
}
