package reports

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// Open takes the port's Reports, which the kernel gives to only one receiver.
func Open(port mad.Port) (mad.Transport, error) {
	return port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}})
}

// Receive answers each Report and passes it on, until t fails or is closed.
func Receive(t mad.Transport, reported func(Report)) error {
	ctx := context.Background()
	var p mad.Packet
	for {
		p.Data = p.Data[:0]
		if err := t.Recv(ctx, &p); err != nil {
			if len(p.Data) >= mad.HeaderSize {
				continue // about one MAD only
			}
			return err
		}
		var h mad.Header
		if h.Decode(p.Data) != nil || h.Method != mad.MethodReport || h.Attr != mad.AttrNotice || len(p.Data) < sa.DataOffset+NoticeSize {
			continue
		}
		r := Report{TID: h.TID, Notice: [NoticeSize]byte(p.Data[sa.DataOffset:])}
		h.Method, p.ReplyWithin = mad.MethodReportResp, 0
		_ = h.Encode(p.Data)
		_ = t.Send(ctx, &p) // if this fails, the SA asks again
		reported(r)
	}
}
