package sa_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// allCodecs returns an empty value of every generated type of packages sa and mad.
func allCodecs() []codec {
	all := []codec{
		new(sa.Header), new(sa.PortChange), new(mad.NodeInfo), new(mad.NodeDescription), new(mad.PortInfo),
		new(mad.SwitchInfo), new(mad.LinearForwardingTable), new(mad.SMInfo), new(mad.PortCounters), new(mad.PortCountersExtended),
	}
	for attr := range mad.AttrID(0x100) {
		if rec := sa.NewRecord(attr); rec != nil {
			all = append(all, rec)
		}
	}
	return all
}

// fieldOf returns the field or element at a path such as "NodeInfo.PortGUID" or "Data8.3".
func fieldOf(rec any, path string) reflect.Value {
	v := reflect.ValueOf(rec).Elem()
	for name := range strings.SplitSeq(path, ".") {
		var index int
		if _, err := fmt.Sscan(name, &index); err == nil {
			v = v.Index(index)
		} else {
			v = v.FieldByName(name)
		}
	}
	return v
}

func setNonZero(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("x")
	case reflect.Array:
		setNonZero(v.Index(v.Len() - 1))
	default:
		v.SetUint(1)
	}
}

// openSMMaskBits are the numbers of the COMPMASK constants in OpenSM's ib_types.h. Preference is the specification's.
var openSMMaskBits = map[mad.AttrID]map[string]int{
	sa.AttrPathRecord: {
		"DGID": 2, "SGID": 3, "DLID": 4, "SLID": 5, "RawTraffic": 6, "FlowLabel": 8, "HopLimit": 9, "TClass": 10,
		"Reversible": 11, "NumbPath": 12, "PKey": 13, "QoSClass": 14, "SL": 15, "MTUSelector": 16, "MTU": 17,
		"RateSelector": 18, "Rate": 19, "PacketLifeTimeSelector": 20, "PacketLifeTime": 21, "Preference": 22,
	},
	sa.AttrMCMemberRecord: {
		"MGID": 0, "PortGID": 1, "QKey": 2, "MLID": 3, "MTUSelector": 4, "MTU": 5, "TClass": 6, "PKey": 7,
		"RateSelector": 8, "Rate": 9, "PacketLifeTimeSelector": 10, "PacketLifeTime": 11, "SL": 12, "FlowLabel": 13,
		"HopLimit": 14, "Scope": 15, "JoinState": 16, "ProxyJoin": 17,
	},
	sa.AttrServiceRecord: {
		"ID": 0, "GID": 1, "PKey": 2, "Lease": 4, "Key": 5, "Name": 6, "Data8.0": 7, "Data8.15": 22, "Data16.0": 23,
		"Data16.7": 30, "Data32.0": 31, "Data32.3": 34, "Data64.0": 35, "Data64.1": 36,
	},
	sa.AttrInformInfoRecord: {
		"SubscriberGID": 0, "Enum": 1, "InformInfo.GID": 3, "InformInfo.LIDRangeBegin": 4, "InformInfo.LIDRangeEnd": 5,
		"InformInfo.IsGeneric": 7, "InformInfo.Subscribe": 8, "InformInfo.Type": 9, "InformInfo.TrapNumber": 10,
		"InformInfo.QPN": 11, "InformInfo.RespTimeValue": 13, "InformInfo.ProducerType": 15,
	},
	sa.AttrNodeRecord: {
		"LID": 0, "NodeInfo.BaseVersion": 2, "NodeInfo.ClassVersion": 3, "NodeInfo.NodeType": 4, "NodeInfo.NumPorts": 5,
		"NodeInfo.SystemImageGUID": 6, "NodeInfo.NodeGUID": 7, "NodeInfo.PortGUID": 8, "NodeInfo.PartitionCap": 9,
		"NodeInfo.DeviceID": 10, "NodeInfo.Revision": 11, "NodeInfo.LocalPortNum": 12, "NodeInfo.VendorID": 13,
		"NodeDescription": 14,
	},
	sa.AttrPortInfoRecord: {
		"EndportLID": 0, "PortNum": 1, "Options": 2, "PortInfo.MKey": 3, "PortInfo.GIDPrefix": 4, "PortInfo.LID": 5,
		"PortInfo.MasterSMLID": 6, "PortInfo.CapabilityMask": 7, "PortInfo.LinkWidthActive": 13, "PortInfo.PortState": 15,
		"PortInfo.MKeyProtectBits": 18, "PortInfo.LMC": 20, "PortInfo.NeighborMTU": 23, "PortInfo.MTUCap": 31,
		"PortInfo.FilterRawOutbound": 38, "PortInfo.ClientReregister": 43, "PortInfo.SubnetTimeOut": 45,
		"PortInfo.RespTimeValue": 47, "PortInfo.MaxCreditHint": 50, "PortInfo.LinkRoundTripLatency": 52,
		"PortInfo.CapabilityMask2": 53, "PortInfo.LinkSpeedExtActive": 54, "PortInfo.LinkSpeedExtSupported": 55,
		"PortInfo.LinkSpeedExtEnabled": 57,
	},
	sa.AttrLinkRecord:       {"FromLID": 0, "FromPort": 1, "ToPort": 2, "ToLID": 3},
	sa.AttrSwitchInfoRecord: {"LID": 0},
	sa.AttrSMInfoRecord: {
		"LID": 0, "SMInfo.GUID": 2, "SMInfo.SMKey": 3, "SMInfo.ActCount": 4, "SMInfo.Priority": 5, "SMInfo.SMState": 6,
	},
	sa.AttrGUIDInfoRecord:  {"LID": 0, "BlockNum": 1, "GUIDs.0": 4, "GUIDs.7": 11},
	sa.AttrPKeyTableRecord: {"LID": 0, "BlockNum": 1, "PortNum": 2},
}

func TestField15MaskBitsAreOpenSMs(t *testing.T) {
	for attr, bits := range openSMMaskBits {
		for path, bit := range bits {
			rec := sa.NewRecord(attr)
			require.Equal(t, attr, rec.Attr())
			field := fieldOf(rec, path)
			pointedAt, err := rec.Mask(field.Addr().Interface())
			require.NoError(t, err)
			assert.Equal(t, uint64(1)<<bit, pointedAt, "%T %s, pointed at", rec, path)

			setNonZero(field)
			set, err := rec.Mask()
			require.NoError(t, err)
			assert.Equal(t, uint64(1)<<bit, set, "%T %s, set", rec, path)
		}
	}
}

func TestField15WideFieldsTakeAllTheirMaskBits(t *testing.T) {
	mask, err := (&sa.PathRecord{ServiceID: 1}).Mask()
	require.NoError(t, err)
	assert.Equal(t, uint64(0x3), mask)

	var service sa.ServiceRecord
	mask, err = service.Mask(&service.Data8, &service.Data16, &service.Data32, &service.Data64)
	require.NoError(t, err)
	assert.Equal(t, uint64(0x1fffffff80), mask)
}

func TestField15MLIDIsBigEndian(t *testing.T) {
	wire := make([]byte, 52)
	require.NoError(t, (&sa.MCMemberRecord{MLID: 0xc001}).Encode(wire))
	assert.Equal(t, []byte{0xc0, 0x01}, wire[36:38])
}

func TestField15NamesEndAtNULOrFillTheField(t *testing.T) {
	full := strings.Repeat("n", 64)
	for onWire, want := range map[string]string{"db\x00junk": "db", full: full, "\x00junk": ""} {
		wire := bytes.Repeat([]byte{'x'}, 176)
		copy(wire[48:], onWire)
		service := sa.ServiceRecord{Name: "earlier"}
		require.NoError(t, service.Decode(wire))
		assert.Equal(t, want, service.Name)

		require.NoError(t, service.Encode(wire))
		assert.Equal(t, want+strings.Repeat("\x00", 64-len(want)), string(wire[48:112]))

		copy(wire[44:], onWire)
		var node sa.NodeRecord
		require.NoError(t, node.Decode(wire))
		assert.Equal(t, want, node.NodeDescription)
	}
	wire := make([]byte, 176)
	assert.EqualError(t, (&sa.ServiceRecord{Name: full + "n"}).Encode(wire), "ServiceRecord.Name has 65 bytes, and at most 64 fit")
	assert.ErrorContains(t, (&sa.ServiceRecord{Name: "a\x00b"}).Encode(wire), "contains a NUL")
}

func TestMaskRefusesWhatIsNotItsOwnField(t *testing.T) {
	var rec, other sa.PathRecord
	for _, zero := range []any{&other.SL, rec.SL, nil, &rec, []int{1}} {
		_, err := rec.Mask(&rec.TClass, zero)
		assert.ErrorContains(t, err, "zero 2 is not a pointer to a field of this PathRecord")
	}
}

func TestValuesTooWideAreRefusedAndNothingIsWritten(t *testing.T) {
	narrow := 0
	for _, rec := range allCodecs() {
		for _, f := range rec.Fields() {
			v := fieldOf(rec, f.Name)
			if !v.CanUint() || f.Bits == v.Type().Bits() {
				continue
			}
			narrow++
			wire := bytes.Repeat([]byte{0xaa}, rec.Size())
			v.SetUint(1 << f.Bits)
			require.ErrorContains(t, rec.Encode(wire), fmt.Sprintf("%s is %d, and its %d bits", f.Name, 1<<f.Bits, f.Bits))
			assert.Equal(t, bytes.Repeat([]byte{0xaa}, rec.Size()), wire)
			v.SetUint(1<<f.Bits - 1)
			require.NoError(t, rec.Encode(wire))
		}
	}
	assert.Greater(t, narrow, 50)
}

// bitsAt reads a field the slow way.
func bitsAt(wire []byte, offset, width int) (n uint64) {
	for i := offset; i < offset+width; i++ {
		n = n<<1 | uint64(wire[i/8]>>(7-i%8)&1)
	}
	return n
}

// checkCodec checks rec on any bytes: fields come from where Fields says, and survive the round trip.
func checkCodec(t *testing.T, rec codec, wire []byte) {
	if len(wire) < rec.Size() {
		require.ErrorIs(t, rec.Decode(wire), mad.ErrMalformed)
		require.Error(t, rec.Encode(wire))
		return
	}
	require.NoError(t, rec.Decode(wire))
	for _, f := range rec.Fields() {
		if have, ok := numberOf(f); ok {
			want := bitsAt(wire, f.Offset, f.Bits)
			if _, isBool := f.Value.(bool); isBool {
				want = min(want, 1)
			}
			require.Equal(t, want, have, "%T %s", rec, f.Name)
		}
		require.NotContains(t, f.String(), "\x1b")
	}
	overZeros, overOnes := make([]byte, rec.Size()), bytes.Repeat([]byte{0xff}, rec.Size())
	require.NoError(t, rec.Encode(overZeros))
	require.NoError(t, rec.Encode(overOnes))
	require.Equal(t, overZeros, overOnes, "%T leaves bits unwritten", rec)

	again := reflect.New(reflect.TypeOf(rec).Elem()).Interface().(codec)
	require.NoError(t, again.Decode(overZeros))
	require.Equal(t, rec, again)
}

func TestRandomRecordsSurviveTheRoundTrip(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for _, rec := range allCodecs() {
		for i := range 50 {
			wire := make([]byte, rec.Size()-1+min(i, 2))
			_, _ = random.Read(wire)
			checkCodec(t, rec, wire)
		}
	}
}

func FuzzRecords(f *testing.F) {
	for i, v := range loadVectors(f) {
		f.Add(uint8(i), v.wire[sa.DataOffset:])
	}
	all := allCodecs()
	f.Fuzz(func(t *testing.T, which uint8, wire []byte) { checkCodec(t, all[int(which)%len(all)], wire) })
}

func TestField16FieldsHideKeys(t *testing.T) {
	var secrets []string
	for _, rec := range allCodecs() {
		require.NoError(t, rec.Decode(bytes.Repeat([]byte{0x5a}, rec.Size())))
		for _, f := range rec.Fields() {
			if f.Secret {
				secrets = append(secrets, fmt.Sprintf("%T %s %v", rec, f.Name, f))
			}
		}
	}
	assert.ElementsMatch(t, []string{
		"*sa.Header SMKey (hidden)", "*mad.PortInfo MKey (hidden)", "*mad.SMInfo SMKey (hidden)",
		"*sa.PortInfoRecord PortInfo.MKey (hidden)", "*sa.SMInfoRecord SMInfo.SMKey (hidden)", "*sa.ServiceRecord Key (hidden)",
	}, secrets)
}

func TestFieldsReadAsWords(t *testing.T) {
	shown := map[string]string{}
	group := sa.MCMemberRecord{QKey: 0xb1b, MTUSelector: sa.Exactly, MTU: sa.MTU2048, Rate: sa.Rate2_5, SL: 11, JoinState: 9}
	for _, f := range group.Fields() {
		shown[f.Name] = f.String()
	}
	assert.Subset(t, shown, map[string]string{
		"QKey": "0x00000b1b", "MTUSelector": "Exactly", "MTU": "2048", "Rate": "2.5 Gb/s", "SL": "11",
		"JoinState": "FullMember|SendOnlyFullMember", "ProxyJoin": "false", "MGID": "::",
	})
	assert.Equal(t, "MTU(9) Rate(63) Selector(4) 100 Gb/s", fmt.Sprint(sa.MTU(9), sa.Rate(63), sa.Selector(4), sa.Rate(16)))
}

func TestJoinStatesParseAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]sa.JoinState{
		"full": 1, " FullMember\r\n": 1, "non-member": 2, "send_only_non_member": 4, "Send only full": 8,
		"full, sendonlyfull": 9, "FULL+non": 3, "0X9": 9, "09": 9, "15": 15,
	} {
		have, err := sa.ParseJoinState(text)
		require.NoError(t, err)
		assert.Equal(t, want, have, text)
	}
	for _, text := range []string{"", "0", "16", "-1", "member", "sendonly", "full|"} {
		_, err := sa.ParseJoinState(text)
		assert.ErrorContains(t, err, "use FullMember, NonMember, SendOnlyNonMember, SendOnlyFullMember", text)
	}
}

func FuzzParseJoinState(f *testing.F) {
	f.Add("full|send-only-non,0x2")
	f.Fuzz(func(t *testing.T, text string) {
		if state, err := sa.ParseJoinState(text); err == nil {
			again, err := sa.ParseJoinState(state.String())
			require.NoError(t, err)
			require.Equal(t, state, again)
		}
	})
}

func TestPathAddrHasAGRHOnlyWhereOneIsNeeded(t *testing.T) {
	path := sa.PathRecord{DGID: gidOf(7), DLID: 7, SL: 2, PKey: 0x8001, TClass: 3, FlowLabel: 4}
	want := mad.Addr{LID: 7, QPN: 1, QKey: mad.GSIQKey, SL: 2, PKey: 0x8001}
	assert.Equal(t, want, path.Addr())

	path.HopLimit = 9
	want.GID, want.HopLimit, want.TClass, want.FlowLabel = gidOf(7), 9, 3, 4
	assert.Equal(t, want, path.Addr())
}

func TestCodecsAllocateNothing(t *testing.T) {
	wire := bytes.Repeat([]byte{'x'}, mad.Size)
	for _, rec := range allCodecs() {
		var err error
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			err = rec.Decode(wire)
			if err == nil {
				err = rec.Encode(wire)
			}
		}), "%T", rec)
		require.NoError(t, err)
	}
}

// BenchmarkCodec counts in a register, as the C peer does. Decode is bound by its stores, and b.Loop adds more.
func BenchmarkCodec(b *testing.B) {
	var path sa.PathRecord
	var group sa.MCMemberRecord
	pathWire, groupWire := wireOf(b, "path-get-response")[sa.DataOffset:], wireOf(b, "mcmember-create-response")[sa.DataOffset:]
	require.NoError(b, path.Decode(pathWire))
	require.NoError(b, group.Decode(groupWire))
	b.Run("PathRecord/Decode", func(b *testing.B) {
		for range b.N {
			_ = path.Decode(pathWire)
		}
	})
	b.Run("PathRecord/Encode", func(b *testing.B) {
		for range b.N {
			_ = path.Encode(pathWire)
		}
	})
	b.Run("MCMemberRecord/Decode", func(b *testing.B) {
		for range b.N {
			_ = group.Decode(groupWire)
		}
	})
	b.Run("MCMemberRecord/Encode", func(b *testing.B) {
		for range b.N {
			_ = group.Encode(groupWire)
		}
	})
}
