package capture

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

var (
	errNotCapture = errors.New("this is not a pcap or pcapng file")

	gzipMagic   = []byte{0x1f, 0x8b}
	pcapngMagic = "\n\r\r\n"
	pcapMagics  = []string{"\xd4\xc3\xb2\xa1", "\xa1\xb2\xc3\xd4", "\x4d\x3c\xb2\xa1", "\xa1\xb2\x3c\x4d"}
)

// A Reader reads the MADs in a capture file. It is not safe for concurrent use.
type Reader struct {
	// ShowKeys returns each MAD as the file has it. By default its keys are zeroed.
	ShowKeys bool

	input  limiter
	pcap   *pcapgo.Reader // one of these two is set
	pcapng *pcapgo.NgReader

	bigEndian bool // the pcapng file is

	queue []snoop.Event // read but not yet given: Gaps, and the MAD after them
	// dropped is what the Gaps so far stand for, by interface. An interface's statistics give a total, which includes the
	// losses that its packets have told of.
	dropped map[int]uint64
	err     error // what follows the queue

	packets, skipped, foreign, partial int
	countsLosses                       bool
}

// NewReader starts reading pcap or pcapng, which may be gzipped.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{dropped: map[int]uint64{}}
	if err := r.open(bufio.NewReader(from)); err != nil {
		return nil, r.explain(err)
	}
	return r, nil
}

func (r *Reader) open(from *bufio.Reader) error {
	if magic, _ := from.Peek(2); bytes.Equal(magic, gzipMagic) {
		unzipped, err := gzip.NewReader(from)
		if err != nil {
			return err
		}
		from = bufio.NewReader(unzipped)
	}
	r.input = limiter{from: from, left: maxStep}
	magic, err := from.Peek(4)
	switch {
	case string(magic) == pcapngMagic:
		start, _ := from.Peek(12) // pcapgo reports a shorter file
		r.bigEndian = bytes.HasSuffix(start, []byte("\x1a\x2b\x3c\x4d"))
		r.pcapng, err = pcapgo.NewNgReader(&r.input, pcapgo.NgReaderOptions{
			WantMixedLinkType:  true,
			StatisticsCallback: r.noteLosses,
			SectionEndCallback: r.endSection,
		})
		r.input.file = r.pcapng
	case slices.Contains(pcapMagics, string(magic)):
		r.pcap, err = pcapgo.NewReader(&r.input)
	case errors.Is(err, io.EOF) && len(magic) == 0:
		err = fmt.Errorf("%w: it is empty", errNotCapture)
	case err == nil || errors.Is(err, io.EOF):
		err = errNotCapture
	}
	return err
}

func (r *Reader) endSection([]pcapgo.NgInterface, pcapgo.NgSectionInfo) {
	clear(r.dropped)
	r.input.endSection()
}

func (r *Reader) noteLosses(id int, stats pcapgo.NgInterfaceStatistics) {
	r.input.addText(stats.Comment)
	total := stats.PacketsDropped
	if total == pcapgo.NgNoValue64 {
		return
	}
	r.countsLosses = true
	if total > r.dropped[id] {
		r.addGap(id, total-r.dropped[id], stats.LastUpdate)
	}
}

func (r *Reader) addGap(id int, lost uint64, at time.Time) {
	if len(r.queue) < maxGaps {
		r.queue = append(r.queue, snoop.Event{Kind: snoop.Gap})
	}
	gap := &r.queue[len(r.queue)-1]
	gap.Time = at
	gap.Lost += lost
	r.dropped[id] += lost
}

// Read reads the next MAD or Gap into e. It returns io.EOF at the end of the file. With a damaged file it returns every
// MAD before the damage, and then an error. If the file is cut short, that error matches io.ErrUnexpectedEOF.
func (r *Reader) Read(e *snoop.Event) error {
	for len(r.queue) == 0 && r.err == nil {
		r.err = r.readPacket()
	}
	if len(r.queue) == 0 {
		return r.err
	}
	*e = r.queue[0]
	if len(r.queue) == 1 {
		r.queue = r.queue[:0]
	} else {
		r.queue = r.queue[1:]
	}
	if !r.ShowKeys {
		e.BlankKeys()
	}
	return nil
}

// Skipped is the number of packets so far that were not MADs.
func (r *Reader) Skipped() int { return r.skipped }

// CountsLosses reports whether the file so far has recorded a count of lost packets, even a count of 0. If it has not,
// packets may have been lost although Read returned no Gap. A pcap file with link type 247 never has such counts.
func (r *Reader) CountsLosses() bool { return r.countsLosses }

func (r *Reader) readPacket() error {
	var e snoop.Event
	r.input.left = maxStep
	p, err := r.next(&e)
	data := p.data
	err = cmp.Or(r.input.check(), err)
	if errors.Is(err, io.EOF) {
		return r.end()
	} else if err != nil {
		return r.explain(err)
	}
	r.packets++
	switch p.link {
	case linkERF:
		r.countsLosses = true
		p.lost = max(p.lost, erfLosses(data)) // a converted file may say it twice
		packet, at := unwrapERF(data)
		data = packet
		if r.pcap != nil && !at.IsZero() {
			e.Time = at // finer than pcap's own, and what Wireshark shows
		}
	case linkInfiniBand:
	default:
		data = nil
	}
	if data == nil {
		r.foreign++
	}
	if p.lost > 0 {
		r.addGap(p.iface, p.lost, e.Time)
	}
	switch decodePacket(data, &e) {
	case wholeMAD:
		r.queue = append(r.queue, e)
	case partOfMAD:
		r.partial++
	case notMAD:
		r.skipped++
	}
	return nil
}

// A record is a packet as the file has it.
type record struct {
	data  []byte
	link  layers.LinkType
	iface int
	lost  uint64 // just before it
}

// next returns a packet, and puts in e what the file says about it.
func (r *Reader) next(e *snoop.Event) (record, error) {
	if r.pcap != nil {
		data, info, err := r.pcap.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) && info.CaptureLength > 0 {
			err = io.ErrUnexpectedEOF // right after a packet's header
		}
		e.Time = info.Timestamp
		return record{data: data, link: r.pcap.LinkType()}, err
	}
	data, info, opts, err := r.pcapng.ZeroCopyReadPacketDataWithOptions()
	if err != nil {
		return record{}, err
	}
	iface, err := r.pcapng.Interface(info.InterfaceIndex)
	e.Time, e.Port = info.Timestamp, iface.Name
	applyOptions(&opts, e)
	p := record{data: data, link: iface.LinkType, iface: info.InterfaceIndex}
	if opts.DropCount != nil {
		p.lost, r.countsLosses = *opts.DropCount, true
	}
	if r.bigEndian { // pcapgo reads this option as little-endian in every file
		p.lost = bits.ReverseBytes64(p.lost)
	}
	return p, err
}

// end is io.EOF, unless that would hide why MADs are missing.
func (r *Reader) end() error {
	switch {
	case r.partial > 0:
		return readError(fmt.Errorf("%d MADs were left out, since only their start was captured: use a snap length of 346 or more", r.partial))
	case r.packets > 0 && r.foreign == r.packets:
		return readError(fmt.Errorf("none of the %d packets is from an InfiniBand link: capture with madeye -w or ibdump", r.packets))
	}
	return io.EOF
}

func (r *Reader) explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("the file is cut off after %d packets: %w", r.packets, io.ErrUnexpectedEOF)
	case r.pcap != nil || r.pcapng != nil:
		err = fmt.Errorf("cannot go on after %d packets: %w", r.packets, err)
	}
	return readError(err)
}

func readError(err error) error { return &mad.OpError{Op: "read capture", Err: err} }
