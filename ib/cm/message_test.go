package cm

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A vector is a message that Linux's ib_cm made, with tshark's reading of it.
type vector struct {
	Name, Link, Hex string
	Fields          map[string]string
	bytes           []byte
}

func readVectors(t testing.TB) (all []vector) {
	text, err := os.ReadFile("testdata/cm-vectors.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(text) {
		var v vector
		require.NoError(t, json.Unmarshal(line, &v))
		v.bytes, err = hex.DecodeString(v.Hex)
		require.NoError(t, err)
		all = append(all, v)
	}
	require.NotEmpty(t, all)
	return all
}

// tsharkNames maps the last part of tshark's field names to ours.
var tsharkNames = map[string]string{
	"req": "LocalCommID", "rep": "LocalCommID", "localcommid": "LocalCommID", "remotecommid": "RemoteCommID",
	"serviceid": "ServiceID", "localcaguid": "LocalCAGUID", "localqkey": "LocalQKey", "localqpn": "LocalQPN",
	"responderres": "ResponderResources", "respres": "ResponderResources", "localeecn": "LocalEECN",
	"initdepth": "InitiatorDepth", "remoteeecn": "RemoteEECN", "remoteresptout": "RemoteCMResponseTimeout",
	"transpsvctype": "TransportType", "e2eflowctrl": "EndToEndFlowControl", "startpsn": "StartingPSN",
	"localresptout": "LocalCMResponseTimeout", "retrcount": "RetryCount", "pkey": "PKey", "pppmtu": "MTU",
	"rdcexist": "RDCExists", "rnrretrcount": "RNRRetryCount", "maxcmretr": "MaxCMRetries", "srq": "SRQ",
	"ext_transport": "ExtendedTransportType", "tgtackdelay": "TargetACKDelay", "failoveracc": "FailoverAccepted",
	"remoteqpneecn": "RemoteQPN", "msgrej": "Rejected", "rejinfolen": "InfoLength", "reason": "Reason", "ari": "Info",
	"private": "PrivateData", "ip_cm": "PrivateData",
	"locallid": "LocalLID", "remotelid": "RemoteLID", "localgid": "LocalGID", "remotegid": "RemoteGID",
	"localgid_ipv4": "LocalGID", "remotegid_ipv4": "RemoteGID", "tfcclass": "TClass", "hoplim": "HopLimit", "sl": "SL",
	"subnetlocal": "SubnetLocal", "localacktout": "LocalACKTimeout",
}

func fieldByTsharkName(m Message, name string) reflect.Value {
	v := reflect.ValueOf(m).Elem()
	if rest, ok := strings.CutPrefix(name, "prim_"); ok {
		v, name = v.FieldByName("Primary"), rest
	} else if rest, ok := strings.CutPrefix(name, "alt_"); ok {
		v, name = v.FieldByName("Alternate"), rest
	}
	return v.FieldByName(tsharkNames[name])
}

func TestKernelMessagesDecodeAsTsharkReadsThem(t *testing.T) {
	for _, v := range readVectors(t) {
		m, err := Parse(v.bytes)
		require.NoError(t, err)
		assert.Equal(t, strings.ReplaceAll(v.Name, "_", ""), strings.ToUpper(reflect.TypeOf(m).Elem().Name()))
		for key, want := range v.Fields {
			parts := strings.Split(key, ".")
			if parts[0] != "cm" || len(parts) > 3 || strings.Contains(key, "reserved") {
				continue
			}
			got := fieldByTsharkName(m, parts[len(parts)-1])
			require.True(t, got.IsValid(), "no field for %s", key)
			switch {
			case strings.HasSuffix(key, "_ipv4"):
				assert.Equal(t, netip.MustParseAddr(want).AsSlice(), got.Bytes()[12:], key)
			case got.Kind() == reflect.Array:
				assert.Equal(t, want, hex.EncodeToString(got.Bytes()), key)
			default:
				number, err := strconv.ParseUint(want, 0, 64)
				require.NoError(t, err)
				if got.Kind() == reflect.Bool {
					assert.Equal(t, number == 1, got.Bool(), key)
				} else {
					assert.Equal(t, number, got.Uint(), key)
				}
			}
		}
	}
}

func requireRoundTrip(t *testing.T, wire []byte) Message {
	t.Helper()
	m, err := Parse(wire)
	require.NoError(t, err)
	again, err := Marshal(m, binary.BigEndian.Uint64(wire[8:]))
	require.NoError(t, err)
	require.Equal(t, wire[:20], again[:20]) // the attribute modifier is the sender's own business
	require.Equal(t, wire[mad.HeaderSize:], again[mad.HeaderSize:])
	return m
}

func TestKernelMessagesEncodeToTheSameBytes(t *testing.T) {
	for _, v := range readVectors(t) {
		requireRoundTrip(t, v.bytes)
	}
}

// tshark reads only the header of these, so they are compared with what the kernel was asked to send.
func TestSIDRAndMRAHoldWhatTheKernelWasGiven(t *testing.T) {
	checked := map[string]bool{}
	for _, v := range readVectors(t) {
		if v.Link != "infiniband" {
			continue
		}
		switch m := requireRoundTrip(t, v.bytes).(type) {
		case *SIDRReq:
			assert.Equal(t, SIDRReq{m.RequestID, 0xffff, 0x13f1b5b, [216]byte{4: 'p', 'r', 'i', 'v', 'a', 't', 'e'}}, *m)
		case *SIDRRep:
			assert.Equal(t, []any{SIDRValid, uint32(0xb21b5b), uint64(0x13f1b5b), uint32(0x12345678)},
				[]any{m.Status, m.QPN, m.ServiceID, m.QKey})
		case *MRA:
			assert.Equal(t, MRA{LocalCommID: m.LocalCommID, RemoteCommID: m.RemoteCommID, ServiceTimeout: 24}, *m)
		default:
			continue
		}
		checked[v.Name] = true
	}
	assert.Len(t, checked, 3)
}

// No capture holds these fields with a value. The offsets are those of Linux's ibta_vol1_c12.h.
func TestFieldsThatNoCaptureShowsLieWhereLinuxPutsThem(t *testing.T) {
	for _, tc := range []struct {
		message Message
		want    map[int]string
	}{
		{
			&LAP{
				LocalCommID: 0x01020304, RemoteCommID: 0x05060708, RemoteQPN: 0x0a0b0c, RemoteCMResponseTimeout: 0x11,
				LocalLID: 0x1234, RemoteLID: 0x5678, LocalGID: mad.GID{0: 0xfe, 15: 1}, RemoteGID: mad.GID{0: 0xfd, 15: 2},
				FlowLabel: 0xabcde, TClass: 0x21, HopLimit: 0x22, PacketRate: 0x23, SL: 9, SubnetLocal: true,
				LocalACKTimeout: 0x13, PrivateData: [168]byte{0: 0xaa, 167: 0xbb},
			},
			map[int]string{0: "0102030405060708", 12: "0a0b0c88", 20: "12345678fe", 39: "01fd", 55: "02abcde02122239898aa", 231: "bb"},
		},
		{
			&APR{1, 2, 72, APRInvalidQPN, [72]byte{0: 0xcc}, [148]byte{0: 0xaa}},
			map[int]string{0: "00000001000000024806", 12: "cc", 84: "aa"},
		},
		{
			&REQ{VendorID: 0x010203, Primary: Path{FlowLabel: 0xabcde, PacketRate: 0x23}, Alternate: Path{LocalLID: 0x1234, SL: 9}},
			map[int]string{5: "010203", 88: "abcde023", 96: "1234", 138: "90"},
		},
		{&REP{VendorIDHigh: 1, VendorIDMiddle: 2, VendorIDLow: 3, FailoverAccepted: 3}, map[int]string{15: "01", 19: "02", 23: "03", 26: "06"}},
		{&REJ{Rejected: 2, InfoLength: 72}, map[int]string{8: "8090"}},
		{&MRA{Acknowledged: 2, PrivateData: [222]byte{0: 0xaa}}, map[int]string{8: "8000aa"}},
		{&SIDRRep{Status: SIDRNoQP, InfoLength: 7, VendorIDHigh: 0x102, VendorIDLow: 3}, map[int]string{4: "03070102", 11: "03"}},
	} {
		want := make([]byte, tc.message.Size())
		for offset, digits := range tc.want {
			_, err := hex.Decode(want[offset:], []byte(digits))
			require.NoError(t, err)
		}
		got, err := Marshal(tc.message, 0)
		require.NoError(t, err)
		assert.Equal(t, want, got[mad.HeaderSize:], "%T", tc.message)
		assert.Equal(t, tc.message, requireRoundTrip(t, got))
	}
}

func TestRealAdaptersHandshakesDecode(t *testing.T) {
	file, err := os.Open("../../../shared/outside/infiniband.pcap")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("Wireshark's sample capture is not beside the repository")
	}
	require.NoError(t, err)
	defer file.Close()
	capture, err := pcapgo.NewReader(file)
	require.NoError(t, err)

	const sourceLID, opcode, payload, datagramSend = 22, 24, 44, 0x64 // within an ERF record
	var qpns []uint32
	var req *REQ
	var rep *REP
	completed := 0
	for {
		packet, _, err := capture.ReadPacketData()
		if err != nil {
			break
		}
		if len(packet) < payload+mad.Size || packet[opcode] != datagramSend || mad.Class(packet[payload+1]) != mad.ClassCM {
			continue
		}
		switch m := requireRoundTrip(t, packet[payload:payload+mad.Size]).(type) {
		case *REQ:
			req, qpns = m, append(qpns, m.LocalQPN)
			assert.EqualValues(t, binary.BigEndian.Uint16(packet[sourceLID:]), m.Primary.LocalLID)
			assert.EqualValues(t, 0x10, m.ServiceID>>56, "the service ID of IPoIB")
		case *REP:
			rep, qpns = m, append(qpns, m.LocalQPN)
			assert.Equal(t, req.LocalCommID, m.RemoteCommID)
		case *RTU:
			assert.Equal(t, [2]uint32{req.LocalCommID, rep.LocalCommID}, [2]uint32{m.LocalCommID, m.RemoteCommID})
			completed++
		}
	}
	assert.Equal(t, 3, completed)
	assert.Equal(t, []uint32{0x870408, 0xfc0407, 0x6c004a, 0x890407, 0x890408, 0x6c004b}, qpns, "as tshark reads them")
}

func TestParseRefusesWhatIsNoCMMessage(t *testing.T) {
	good := readVectors(t)[0].bytes
	changed := func(offset int, value byte) []byte {
		b := bytes.Clone(good)
		b[offset] = value
		return b
	}
	for _, b := range [][]byte{nil, good[:23], good[:255], changed(1, 3), changed(2, 1), changed(17, 1)} {
		_, err := Parse(b)
		require.ErrorIs(t, err, mad.ErrMalformed)
	}
}

func TestMarshalRefusesAValueThatDoesNotFit(t *testing.T) {
	_, err := Marshal(&DREQ{RemoteQPN: 1 << 24}, 0)
	assert.ErrorContains(t, err, "RemoteQPN")
}

func TestCodesReadAsWords(t *testing.T) {
	assert.Equal(t, "invalid service ID", RejectInvalidServiceID.String())
	assert.Equal(t, "refused by the consumer", RejectByConsumer.String())
	assert.Equal(t, "reason 34", RejectReason(34).String())
	assert.Equal(t, "invalid QPN", APRInvalidQPN.String())
	assert.Equal(t, "status 200", SIDRStatus(200).String())
	assert.Equal(t, "UC", TransportUC.String())
}

func FuzzParse(f *testing.F) {
	for _, v := range readVectors(f) {
		f.Add(v.bytes)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := Parse(b)
		if err != nil {
			require.ErrorIs(t, err, mad.ErrMalformed)
			return
		}
		wire, err := Marshal(m, 0)
		require.NoError(t, err)
		require.Equal(t, m, requireRoundTrip(t, wire))
	})
}
