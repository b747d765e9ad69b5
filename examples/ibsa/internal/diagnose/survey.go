package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

const (
	// surveyPause is the time between the copies of a question, and between the rounds of a survey.
	surveyPause = 600 * time.Millisecond
	// surveyRounds is how many later requests the SA must have answered before a question counts as ignored.
	surveyRounds = 4
)

// A question is one kind of request to the SA. It is about this port alone, so that its answer is short.
type question struct {
	method mad.Method
	record sa.Record
}

func (q question) String() string {
	return fmt.Sprintf("%v %s", q.method, snoop.AttrName(mad.ClassSA, q.record.Attr()))
}

// ownQuestions asks for each record with Get and with GetTable. The group and the service need not exist.
func ownQuestions(port mad.PortAttr, mgid mad.GID, serviceID uint64) (questions []question) {
	for _, record := range []sa.Record{
		&sa.MCMemberRecord{MGID: mgid, PortGID: port.GID()},
		&sa.ServiceRecord{ID: serviceID, GID: port.GID()},
		&sa.InformInfoRecord{SubscriberGID: port.GID()},
		&sa.PathRecord{SGID: port.GID(), DLID: port.SMLID, NumbPath: 1},
		&sa.NodeRecord{LID: port.LID},
		&sa.PortInfoRecord{EndportLID: port.LID},
	} {
		questions = append(questions, question{mad.MethodGet, record}, question{mad.MethodGetTable, record})
	}
	return questions
}

// ask returns the number of records that match, or 2 for a Get that matches several.
func (q question) ask(ctx context.Context, port mad.Port, key uint64) (int, error) {
	// A client for each question, since the kernel and the client both limit how many of one agent's may wait.
	client, err := sa.Dial(port, sa.Config{SMKey: key, MAD: mad.ClientConfig{Timeout: surveyPause, Fixed: true}})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	const untilCancelled = 1 << 20
	request := sa.Request{Method: q.method, Attr: q.record.Attr(), Data: make([]byte, q.record.Size()), Attempts: untilCancelled}
	request.Mask, err = q.record.Mask()
	if err := errors.Join(err, q.record.Encode(request.Data)); err != nil {
		return 0, err
	}
	var reply sa.Reply
	switch err := client.Do(ctx, &request, &reply); {
	case errors.Is(err, sa.StatusNoRecords):
		return 0, nil
	case errors.Is(err, sa.StatusTooManyRecords):
		return 2, nil
	case err != nil:
		return 0, err
	case q.method == mad.MethodGet:
		return 1, nil
	case reply.RecordSize == 0:
		return 0, nil
	}
	return (len(reply.Data) + reply.RecordSize - len(request.Data)) / reply.RecordSize, nil // the last may lack its padding
}

// An answer is what came of a question. Its error is sa.ErrIgnored, a refusal, or nil.
type answer struct {
	question
	records int
	err     error
}

type answers []answer

// survey asks all questions at once. Time alone cannot tell an SA that ignores one from an SA that is slow, so it waits
// for as long as the SA takes to answer several requests that were sent later.
func survey(ctx context.Context, port mad.Port, key uint64, questions []question) (answers, error) {
	asking, stop := context.WithCancel(ctx)
	defer stop()
	var roundsErr error
	var rounds, askers sync.WaitGroup
	rounds.Go(func() {
		defer stop()
		greeting := question{mad.MethodGet, new(mad.ClassPortInfo)}
		for i := 0; i < surveyRounds && roundsErr == nil && tool.Pause(asking, surveyPause); i++ {
			_, roundsErr = greeting.ask(asking, port, 0) // with a wrong key it would be ignored too
		}
	})
	all := make(answers, len(questions))
	for i, q := range questions {
		askers.Go(func() {
			all[i].question = q
			all[i].records, all[i].err = q.ask(asking, port, key)
		})
	}
	askers.Wait()
	stop()
	rounds.Wait()
	for i := range all {
		switch err := all[i].err; {
		case err == nil, tool.IsRefusal(err), errors.Is(err, sa.ErrTruncated):
		case ctx.Err() != nil:
			return nil, fmt.Errorf("the SA was too slow to tell which requests it serves: %w", ctx.Err())
		case !errors.Is(err, context.Canceled):
			return nil, err
		case roundsErr != nil:
			return nil, roundsErr
		default:
			all[i].err = sa.ErrIgnored
		}
	}
	return all, nil
}

func (all answers) ignored() (questions []question) {
	for _, a := range all {
		if errors.Is(a.err, sa.ErrIgnored) {
			questions = append(questions, a.question)
		}
	}
	return questions
}

func questionNames(questions []question) []string {
	names := []string{}
	for _, q := range questions {
		names = append(names, q.String())
	}
	return names
}

// judgeIgnored names the likely cause. With --sm-key it asks again, to see whether the key helps.
func judgeIgnored(ctx context.Context, t *tool.Tool, port mad.Port, ignored []question) verdict {
	isMemberGet := func(q question) bool { return q.method == mad.MethodGet && q.record.Attr() == sa.AttrMCMemberRecord }
	var fixes []string
	if slices.ContainsFunc(ignored, isMemberGet) {
		fixes = append(fixes, "a ConnectX-3 (mlx4) with SR-IOV on drops the Get of MCMemberRecord, so ask for a table instead")
	}
	finding := "it ignores " + strings.Join(questionNames(ignored), ", ")
	if others := slices.DeleteFunc(slices.Clone(ignored), isMemberGet); len(others) > 0 {
		fixes = append(fixes, "a hardened SA (sa_enhanced_trust_model) serves such queries only with its sa_key, given as --sm-key; "+
			"registrations need no key, but it may cap them (sa_etm_max_num_*)")
		if t.SMKey != 0 {
			if trusted, err := survey(ctx, port, t.SMKey, others); err == nil {
				finding += fmt.Sprintf("; with the SM_Key it serves %d of them", len(others)-len(trusted.ignored()))
			}
		}
	}
	return verdict{Warned, finding, strings.Join(fixes, "; and ")}
}
