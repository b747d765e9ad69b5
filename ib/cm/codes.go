package cm

import "strconv"

// A TransportType is the kind of connection that a REQ asks for.
type TransportType uint8

// Reliable and unreliable connections, and reliable datagrams.
const (
	TransportRC TransportType = iota
	TransportUC
	TransportRD
)

// String returns "RC", "UC" or "RD", or else the number.
func (t TransportType) String() string { return nameOf(int(t), "transport", "RC", "UC", "RD") }

// A RejectReason says why a REJ was sent. Its String method names every reason in the specification.
type RejectReason uint16

// The reasons that programs commonly act on.
const (
	RejectTimeout             RejectReason = 4
	RejectInvalidCommID       RejectReason = 6
	RejectInvalidServiceID    RejectReason = 8 // nobody listens
	RejectStaleConnection     RejectReason = 10
	RejectPortAndCMRedirected RejectReason = 24
	RejectPortRedirected      RejectReason = 25
	RejectByConsumer          RejectReason = 28
)

var rejectReasons = []string{
	1: "no QP available", "no EE context available", "no resources", "time-out", "unsupported request",
	6: "invalid communication ID", "invalid communication instance", "invalid service ID", "invalid transport type",
	10: "stale connection", "no such RD channel",
	12: "primary GID refused", "primary LID refused", "primary SL refused", "primary traffic class refused",
	16: "primary hop limit refused", "primary packet rate refused",
	18: "alternate GID refused", "alternate LID refused", "alternate SL refused", "alternate traffic class refused",
	22: "alternate hop limit refused", "alternate packet rate refused",
	24: "port and CM redirection", "port redirection", "invalid MTU", "too few responder resources",
	28: "refused by the consumer", "invalid RNR retry count", "duplicate communication ID", "unsupported class version",
	32: "primary flow label refused", "alternate flow label refused",
	35: "unsupported vendor option",
}

// String returns the reason in words, or else the number.
func (r RejectReason) String() string { return nameOf(int(r), "reason", rejectReasons...) }

// An APRStatus is the answer to a LAP. A value above the constants means that one field of the path was refused.
type APRStatus uint8

// APRInvalidCommID and APRInvalidQPN say that there is no such connection.
const (
	APRLoaded APRStatus = iota
	APRInvalidCommID
	APRUnsupported
	APRRejected
	APRRedirected
	APRSameAsPrimary
	APRInvalidQPN
)

// String returns the status in words, or else the number.
func (s APRStatus) String() string {
	return nameOf(int(s), "status", "loaded", "invalid communication ID", "unsupported", "rejected", "redirected",
		"same as the primary path", "invalid QPN", "LID refused", "GID refused", "flow label refused",
		"traffic class refused", "hop limit refused", "packet rate refused", "SL refused")
}

// A SIDRStatus is the answer to a SIDRReq.
type SIDRStatus uint8

// The QPN and Q_Key of a SIDRRep are valid only with SIDRValid.
const (
	SIDRValid SIDRStatus = iota
	SIDRUnknownService
	SIDRRejected
	SIDRNoQP
	SIDRRedirected
	SIDRBadVersion
)

// String returns the status in words, or else the number.
func (s SIDRStatus) String() string {
	return nameOf(int(s), "status", "valid", "unknown service", "rejected", "no QP available", "redirected",
		"unsupported class version")
}

func nameOf(code int, kind string, names ...string) string {
	if code < len(names) && names[code] != "" {
		return names[code]
	}
	return kind + " " + strconv.Itoa(code)
}
