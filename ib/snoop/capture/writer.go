package capture

import (
	"io"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// A Writer writes Events as pcapng. It buffers its output, so call Flush at the end. It is not safe for concurrent use.
type Writer struct {
	// ShowKeys writes each MAD unchanged. By default its keys are zeroed.
	ShowKeys bool

	file       *pcapgo.NgWriter
	interfaces map[string]int // by port
	lost       uint64
	packet     []byte
}

// NewWriter starts a capture on w.
func NewWriter(w io.Writer) (*Writer, error) {
	section := pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "madrigal"}}
	file, err := pcapgo.NewNgWriterInterface(w, newInterface(""), section)
	if err != nil {
		return nil, writeError(err)
	}
	return &Writer{file: file, interfaces: map[string]int{"": 0}}, nil
}

func newInterface(port string) pcapgo.NgInterface {
	const nanoseconds, longestName = 9, 255
	return pcapgo.NgInterface{Name: port[:min(len(port), longestName)], LinkType: linkERF, TimestampResolution: nanoseconds}
}

// Write adds e, which it does not change.
func (w *Writer) Write(e *snoop.Event) error {
	if e.Kind == snoop.Gap {
		w.lost += e.Lost
		return writeError(w.file.WriteInterfaceStats(0, pcapgo.NgInterfaceStatistics{
			LastUpdate: e.Time, PacketsReceived: pcapgo.NgNoValue64, PacketsDropped: w.lost,
		}))
	}
	id, ok := w.interfaces[e.Port]
	if !ok {
		var err error
		id, err = w.file.AddInterface(newInterface(e.Port))
		if err != nil {
			return writeError(err)
		}
		w.interfaces[e.Port] = id
	}
	out := *e
	if !w.ShowKeys {
		out.BlankKeys()
	}
	if out.Time.IsZero() {
		out.Time = time.Unix(0, 0)
	}
	w.packet = appendERF(w.packet[:0], &out)
	info := gopacket.CaptureInfo{Timestamp: out.Time, CaptureLength: len(w.packet), Length: len(w.packet), InterfaceIndex: id}
	return writeError(w.file.WritePacketWithOptions(info, w.packet, optionsOf(e)))
}

// Flush writes the buffered Events. The file is then valid, and you can go on writing.
func (w *Writer) Flush() error { return writeError(w.file.Flush()) }

func writeError(err error) error {
	if err == nil {
		return nil
	}
	return &mad.OpError{Op: "write capture", Err: err}
}
