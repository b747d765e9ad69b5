package cm

// A finding is a verdict and its reason.
type finding struct {
	verdict Verdict
	reason  string
}

var (
	foundOpen      = finding{Alive, "the peer has it"}
	foundInUse     = finding{Alive, "the peer was heard from"}
	foundClosed    = finding{Lost, "the peer no longer has it"}
	foundRebooted  = finding{Lost, "the peer's node has restarted"}
	foundOwnerGone = finding{Lost, "the process that had it on the peer has ended"}
	foundUnlisted  = finding{Unknown, "the peer does not list it: it is being set up, or is another process's"}
	foundUnsure    = finding{Unknown, "the peer cannot tell"}
	foundNoAnswer  = finding{Unknown, "the node is up, but no keep-alive answers there"}
	foundNodeDown  = finding{Unreachable, "the node does not answer"}
	foundPortDown  = finding{Unreachable, "the local port is not active"}
	foundStranger  = finding{Unreachable, "another port now has the peer's LID"}
)

// evidence is what responders have said of one connection so far.
//
// "Absent" alone proves nothing: the connection may not be set up yet, or be outside the responder's table. It means
// lost only after "open", and only from a responder that would know.
type evidence struct {
	asked bool
	first identity // of the first responder to be asked

	confirmed bool
	// ownTable says that the last to answer "open" did so for a connection of its own, and witness who that was.
	ownTable bool
	witness  uint64
}

// weigh takes in an answer to a request that was sent after Watch, and after every answer weighed before.
func (e *evidence) weigh(a answer, from identity, portWide bool) finding {
	if !e.asked {
		e.asked, e.first = true, from
	}
	switch {
	case from.port != e.first.port:
		return foundStranger
	case from.boot != e.first.boot && from.boot != 0 && e.first.boot != 0:
		// This outranks "open": a rebooted node hands out the same QPNs again.
		return foundRebooted
	case e.first.boot == 0:
		e.first.boot = from.boot
	}
	switch {
	case a == answerOpen:
		e.confirmed, e.ownTable, e.witness = true, !portWide, from.instance
		return foundOpen
	case a != answerAbsent:
		return foundUnsure
	case !e.confirmed:
		return foundUnlisted
	case e.ownTable && from.instance != e.witness:
		// A responder gives up the port only by ending, which ends the connections in its own table and no others.
		return foundOwnerGone
	case e.ownTable || portWide:
		return foundClosed
	default:
		return foundUnlisted // a table of the whole port had it, and this responder sees only its own
	}
}
