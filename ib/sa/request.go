package sa

import (
	"errors"
	"reflect"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// maxRecordSize is what a request has room for, since it is always a single MAD.
const maxRecordSize = mad.Size - DataOffset

// A Request is a raw request to the SA.
type Request struct {
	Method mad.Method
	Attr   mad.AttrID
	// AttrMod is the attribute modifier, which few SA requests use.
	AttrMod uint32
	// Mask is the component mask.
	Mask uint64
	// Data is the record, of at most 200 bytes.
	Data []byte
	// Attempts is the most times that the request is sent. The default is the Client's setting. If Attempts is set, the
	// Client does not check why there is no reply, and reports all silence as ErrNoSA.
	Attempts int
	// Urgent sends the request at once, even if the window is full. See [mad.Request.Urgent].
	Urgent bool
	// Pacer, if set, times the request's copies. See [mad.Request.Pacer]. As with Attempts, the Client then does not
	// check why there is no reply.
	Pacer mad.Pacer
	// BeforeSend, if set, is called just before each copy is sent. An error from it ends the call.
	BeforeSend func() error
}

// A Reply is the SA's answer to a Request.
type Reply struct {
	// Data holds the records, and its capacity is reused. After a refusal it holds whatever the SA sent after its
	// header. After any other error it is empty.
	Data []byte
	// RecordSize is the distance in bytes from one record to the next, or 0 for an empty table. If the reply is not a
	// table, Data holds one record with its padding, and RecordSize is the length of Data.
	RecordSize int
	// Sent counts the copies of the request that were sent, even if the call failed. Unanswered counts the copies that
	// had no reply by the end of the call. The SA may still carry those out.
	Sent, Unanswered int
	// RoundTrip is the time from sending the copy that was answered to its reply.
	RoundTrip time.Duration
}

var errNilRecord = errors.New("the record is nil")

// NewRequest encodes rec and its component mask, and leaves rec unchanged. The mask has the fields that are not zero,
// and the fields that zeroes point at. [Selector] says how to ask for an MTU, Rate or PacketLifeTime.
func NewRequest(method mad.Method, rec Record, zeroes ...any) (Request, error) {
	if isNil(rec) {
		return Request{}, errNilRecord
	}
	req := Request{Method: method, Attr: rec.Attr(), Data: make([]byte, rec.Size())}
	var err error
	req.Mask, err = encodeMasked(req.Data, rec, zeroes)
	if err != nil {
		return Request{}, err
	}
	return req, nil
}

// encodeMasked writes rec into b as a request has it, and returns its component mask.
func encodeMasked(b []byte, rec Record, zeroes []any) (uint64, error) {
	mask, err := rec.Mask(zeroes...)
	if err != nil {
		return 0, err
	}
	switch r := rec.(type) {
	case *PathRecord:
		c := *r
		c.MTU, c.Rate = besideBest(c.MTUSelector, c.MTU, MTU256), besideBest(c.RateSelector, c.Rate, Rate2_5)
		mask = completeSelectors(mask, pathSelectorBits, &c.MTUSelector, &c.RateSelector, &c.PacketLifeTimeSelector)
		return mask, c.Encode(b)
	case *MCMemberRecord:
		c := *r
		c.MTU, c.Rate = besideBest(c.MTUSelector, c.MTU, MTU256), besideBest(c.RateSelector, c.Rate, Rate2_5)
		mask = completeSelectors(mask, groupSelectorBits, &c.MTUSelector, &c.RateSelector, &c.PacketLifeTimeSelector)
		return mask, c.Encode(b)
	}
	return mask, rec.Encode(b)
}

func isNil(rec Record) bool {
	v := reflect.ValueOf(rec)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// The mask bits of a record's three selectors. The bit of each one's value is the next higher.
var (
	pathSelectorBits, _  = (&PathRecord{MTUSelector: Best, RateSelector: Best, PacketLifeTimeSelector: Best}).Mask()
	groupSelectorBits, _ = (&MCMemberRecord{MTUSelector: Best, RateSelector: Best, PacketLifeTimeSelector: Best}).Mask()
)

// besideBest returns the value to send. Best makes it meaningless, but OpenSM refuses a code that is not valid anyway.
func besideBest[T MTU | Rate](selector Selector, value, valid T) T {
	if selector == Best {
		return valid
	}
	return value
}

// completeSelectors masks the missing half of a selector and its value, since OpenSM ignores either half alone.
// The selectors come in wire order.
func completeSelectors(mask, selectorBits uint64, selectors ...*Selector) uint64 {
	for _, selector := range selectors {
		selectorBit := selectorBits & -selectorBits
		selectorBits &^= selectorBit
		valueBit := selectorBit << 1
		switch {
		case mask&(selectorBit|valueBit) == valueBit:
			*selector = Exactly
			mask |= selectorBit
		case *selector == Best:
			mask |= valueBit
		}
	}
	return mask
}
