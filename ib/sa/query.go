package sa

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Get finds the one record that matches rec, and replaces *rec with it. After an error *rec is unchanged.
//
// The query matches on the fields of rec that are not zero. To match on a field that is zero, pass a pointer to that
// field in zeroes.
func (c *Client) Get(ctx context.Context, rec Record, zeroes ...any) error {
	return c.one(ctx, mad.MethodGet, rec, zeroes)
}

// Set creates or changes a record, and replaces *rec with the SA's version. It chooses the fields to send as
// [Client.Get] does. A Set that timed out or was cancelled may still have been carried out.
func (c *Client) Set(ctx context.Context, rec Record, zeroes ...any) error {
	return c.one(ctx, mad.MethodSet, rec, zeroes)
}

// Delete removes a record, and replaces *rec with the SA's answer. It chooses the fields to send as [Client.Get] does.
// The record is removed for every program on the port, whichever program made it.
func (c *Client) Delete(ctx context.Context, rec Record, zeroes ...any) error {
	return c.one(ctx, mad.MethodDelete, rec, zeroes)
}

func (c *Client) one(ctx context.Context, method mad.Method, rec Record, zeroes []any) error {
	x := exchanges.Get().(*exchange)
	defer x.release()
	if err := c.ask(ctx, x, method, rec, zeroes); err != nil {
		return err
	}
	if err := rec.Decode(x.answer.Data); err != nil {
		return c.opError(opName(method, rec.Attr()), err)
	}
	return nil
}

// GetTable yields the records that match filter. It chooses the fields to match as [Client.Get] does. A nil filter
// matches every record. If nothing matches, the sequence is empty.
//
// Each loop over the sequence makes one request, and the whole table arrives before the first record is yielded. A loop
// therefore sees either all the records, or a single error.
func GetTable[R any, P interface {
	*R
	Record
}](ctx context.Context, c *Client, filter P, zeroes ...any) iter.Seq2[R, error] {
	if filter == nil {
		filter = new(R)
	}
	return func(yield func(R, error) bool) {
		var rec R
		x := newExchange() // the pool must not keep a table's buffer
		err := c.ask(ctx, x, mad.MethodGetTable, filter, zeroes)
		rep := &x.answer
		if errors.Is(err, StatusNoRecords) || err == nil && len(rep.Data) == 0 {
			return
		}
		if err != nil {
			yield(rec, err)
			return
		}
		for b := range slices.Chunk(rep.Data, rep.RecordSize) {
			// Only the length can be wrong, so it is the first record that fails or none.
			if err := P(&rec).Decode(b); err != nil {
				yield(rec, c.opError(opName(mad.MethodGetTable, filter.Attr()), err))
				return
			}
			if !yield(rec, nil) {
				return
			}
		}
	}
}

// ask sends rec. A query that finds the SM gone is put once more, if the port knows of another.
func (c *Client) ask(ctx context.Context, x *exchange, method mad.Method, rec Record, zeroes []any) (err error) {
	if isNil(rec) {
		return c.opError("SA "+method.String(), errNilRecord)
	}
	x.record = append(x.record[:0], make([]byte, rec.Size())...)
	req := Request{Method: method, Attr: rec.Attr(), Data: x.record}
	req.Mask, err = encodeMasked(req.Data, rec, zeroes)
	if err != nil {
		return c.opError(opName(method, req.Attr), err)
	}
	before, err := c.currentRoute()
	if err != nil {
		return c.opError(opName(method, req.Attr), err)
	}
	err = c.do(ctx, x, &req, &x.answer)
	if isQuery := method == mad.MethodGet || method == mad.MethodGetTable; err != nil && isQuery && saIsAbsent(err) && c.movedFrom(before) {
		err = c.do(ctx, x, &req, &x.answer)
	}
	if err != nil {
		return c.opError(opName(method, req.Attr), err)
	}
	return nil
}

// saIsAbsent reports whether err is silence, or the answer of a host whose SM has stopped.
func saIsAbsent(err error) bool {
	return errors.Is(err, mad.ErrTimeout) || errors.Is(err, mad.StatusUnsupportedAttr)
}

func (c *Client) movedFrom(before *route) bool {
	now, err := c.currentRoute()
	return err == nil && now.sa != before.sa
}
