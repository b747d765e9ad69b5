package directory

import (
	"context"
	"errors"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Filter selects service records. With neither field in use it selects all.
type Filter struct {
	ID           uint64
	Name         string
	ByID, ByName bool
}

// Check refuses a filter that cannot be sent.
func (f Filter) Check() error {
	r := sa.ServiceRecord{Name: f.Name}
	return r.Encode(make([]byte, r.Size()))
}

// Read asks for the records once.
func Read(ctx context.Context, client *sa.Client, f Filter) (records []sa.ServiceRecord, _ error) {
	filter := sa.ServiceRecord{ID: f.ID, Name: f.Name}
	var zeroes []any
	if f.ByID {
		zeroes = append(zeroes, &filter.ID)
	}
	if f.ByName {
		zeroes = append(zeroes, &filter.Name)
	}
	for r, err := range sa.GetTable(ctx, client, &filter, zeroes...) {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

// readFromOneSM returns the records, and the SM that they are from. It asks again if the SM has moved meanwhile.
func (d *Directory) readFromOneSM(ctx context.Context, f Filter) ([]sa.ServiceRecord, mad.LID, error) {
	for {
		before, _ := d.port.Attr() // Read reports a failure in better words
		records, err := Read(ctx, d.client, f)
		if err != nil {
			return nil, 0, err
		}
		if after, err := d.port.Attr(); err != nil || after.SMLID == before.SMLID {
			return records, after.SMLID, err
		}
	}
}

// fewAttempts gives up soon, since a later poll asks again.
const fewAttempts = 3

// send makes one request about one record, and returns the record in the answer.
func send(ctx context.Context, client *sa.Client, method mad.Method, record sa.Record, attempts int) ([]byte, error) {
	request, err := sa.NewRequest(method, record)
	if err != nil {
		return nil, err
	}
	request.Attempts = attempts
	var reply sa.Reply
	err = client.Do(ctx, &request, &reply)
	return reply.Data, err
}

// found tells a record that is absent from a request that failed.
func found(err error) (bool, error) {
	if errors.Is(err, sa.StatusNoRecords) {
		return false, nil
	}
	return err == nil, err
}
