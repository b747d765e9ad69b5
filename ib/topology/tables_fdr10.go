package topology

import (
	"context"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// askForFDR10 asks the nodes themselves, since no record of the SA tells FDR10 from QDR. A subnet with no such link
// gets no SMP.
func (j *joiner) askForFDR10(ctx context.Context, port mad.Port) {
	doubtful := map[*Node][]*Port{}
	for _, c := range j.Cables {
		if mayBeFDR10(c.A) && mayBeFDR10(c.B) {
			doubtful[c.A.Node] = append(doubtful[c.A.Node], c.A)
			doubtful[c.B.Node] = append(doubtful[c.B.Node], c.B)
		}
	}
	if len(doubtful) == 0 {
		return
	}
	smp, err := mad.DialSMP(port, j.smpConfig())
	if err != nil {
		j.problem(nil, "only the nodes can tell QDR from FDR10, so the speed of such cables is unknown: %w", err)
		return
	}
	defer smp.Close()
	var q queue
	// By the first time-out dozens of nodes have been asked. If none has answered, none will, as without their M_Key.
	asking, giveUp := context.WithCancel(ctx)
	defer giveUp()
	anyAnswered := false
	ask := func(p *Port) (info mad.MellanoxPortInfo, err error) {
		err = q.wait(asking, func() (err error) {
			info, err = smp.MellanoxPortInfo(asking, p.LID, p.Number)
			return err
		})
		switch {
		case errors.Is(err, context.Canceled):
			err = fmt.Errorf("%w from any of the first nodes, so this one was not waited for; check the M_Key if the subnet uses one", mad.ErrTimeout)
		case !errors.Is(err, mad.ErrTimeout):
			anyAnswered = true
		case !anyAnswered:
			giveUp()
		}
		return info, unlessRefused(err)
	}
	for _, ports := range doubtful {
		q.add(func() {
			for _, p := range ports {
				info, err := ask(p)
				if ctx.Err() != nil {
					return
				} else if err != nil {
					j.problem(p, "%s: %w", unknownFDR10, err)
					return
				}
				p.heard.mellanox = &info
			}
		})
	}
	q.run(ctx, j.cfg)
	j.cutShort = context.Cause(ctx)
}
