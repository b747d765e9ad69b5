/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* The records that go to the Go package, the filters on them, and how they are filled in. */

enum { MAD_SIZE = 256, GRH_SIZE = 40, NAME_WORDS = 8 };
enum { CLASS_SA = 3, CLASS_CM = 7, METHOD_SEND = 3, METHOD_TRAP_REPRESS = 7, METHOD_RESPONSE = 0x80 };
enum { REQ = 0x10, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP, APR };

/* These three mirror Kind, Sender and record in the Go package. */
enum kind { SENT = 1, RECEIVED, TIMED_OUT, SEND_ERROR, RETRIED, GAP, WITHDRAWN };
enum sender { KERNEL_CM = 1, KERNEL_SA, UMAD };
struct record {
	u64 ns;
	u64 lost; /* by this ring so far */
	u32 remote_qpn, qkey;
	u16 remote_lid, pkey_index;
	u8 kind, sender, completion, port, sl, path_bits, has_grh, resent;
	u32 outsider; /* see senders.h */
	u64 device[NAME_WORDS];
	u8 grh[GRH_SIZE];
	u8 mad[MAD_SIZE];
};

struct mad_header {
	u8 base_version, class, class_version, method, unused[4];
	u64 tid;
	u8 attr[2];
};

/* Set by the loader. The verifier knows the values, and removes the filters that are off. */
const volatile u32 name_offset; /* of ib_device.name */
const volatile u32 trace_dlid, trace_sl, trace_tid, trace_rqpn; /* offsets in the formatted send tracepoint */
const volatile u64 only_device[NAME_WORDS];
const volatile u8 with_traffic, with_withdrawals;
const volatile u8 only_port, by_class, by_attr;
const volatile u8 classes[256 / 8], attrs[65536 / 8];

RING traffic SEC(".maps");
RING failures SEC(".maps");

/* Read by the loader. */
u64 traffic_lost, failures_lost;
u64 confused; /* counts structures that were not as layout.h says */

struct port {
	u64 device[NAME_WORDS];
	u8 number;
};

/* wanted applies the filters, and names the port. */
INLINE int wanted(struct port *port, void *device, u8 number, void *mad)
{
	if (by_class || by_attr) {
		struct mad_header h = READ(struct mad_header, mad, 0);
		u64 attr = h.attr[0] << 8 | h.attr[1];

		/* That compiles to a byte swap, after which older verifiers know no bound. Clang must not drop the mask. */
		asm volatile("" : "+r"(attr));
		attr &= 0xffff;
		if (by_class && !(classes[h.class / 8] >> h.class % 8 & 1))
			return 0;
		if (by_attr && !(attrs[attr / 8] >> attr % 8 & 1))
			return 0;
	}
	if (only_port && number != only_port)
		return 0;
	*port = (struct port){ .number = number };
	read_kernel_string(port->device, sizeof(port->device), device + name_offset);
	if (only_device[0]) {
		u64 differ = 0;

#pragma unroll
		for (int i = 0; i < NAME_WORDS; i++)
			differ |= port->device[i] ^ only_device[i];
		return !differ;
	}
	return 1;
}

INLINE int give_up(void)
{
	__sync_fetch_and_add(&confused, 1);
	return 0;
}

/* begin reserves a record, or counts its loss. The caller fills in the MAD. */
INLINE struct record *begin(enum kind kind, int is_traffic, const struct port *port)
{
	u64 *lost = is_traffic ? &traffic_lost : &failures_lost;
	struct record *r = ring_reserve(is_traffic ? (void *)&traffic : (void *)&failures, sizeof(*r), 0);

	if (!r) {
		__sync_fetch_and_add(lost, 1);
		return 0;
	}
	__builtin_memset(r, 0, __builtin_offsetof(struct record, device));
	r->ns = monotonic_ns();
	r->lost = *lost;
	r->kind = kind;
	r->port = port->number;
	__builtin_memcpy(r->device, port->device, sizeof(r->device));
	return r;
}

/* The kernel wakes the reader only for a record that it is waiting at; the reader's pauses make the batches. */
INLINE int finish(struct record *r)
{
	ring_submit(r, 0);
	return 0;
}

/* current_segment finds the list of RMPP segments by its shape: a head whose first entry points back at it. */
INLINE void *current_segment(void *wr)
{
	for (int at = WR_SEGMENTS_MIN; at < WR_SEGMENTS_MAX; at += 8) {
		void *first = READ(void *, wr, at);

		if (first != wr + at && READ(void *, first, 8) == wr + at)
			return READ(void *, wr, at + SEGMENTS_CURRENT);
	}
	give_up();
	return 0;
}

/* copy_send fills in what a work request puts on the wire. With RMPP its buffer holds only the headers. */
INLINE void copy_send(struct record *r, void *wr, const struct ib_mad_send_buf *buf)
{
	struct ud_destination to = READ(struct ud_destination, wr, WR_DESTINATION);
	u64 headers = buf->hdr_len;

	r->remote_qpn = to.qpn;
	r->qkey = to.qkey;
	r->pkey_index = to.pkey_index;
	if (!buf->seg_count) {
		read_kernel(r->mad, MAD_SIZE, buf->mad);
		return;
	}
	void *data = current_segment(wr) + SEGMENT_DATA;

	/* The verifier wants each length constant; the barrier keeps clang from merging the cases. */
#define JOIN(n) \
	if (headers == n) { \
		read_kernel(r->mad, n, buf->mad); \
		read_kernel(r->mad + n, MAD_SIZE - n, data); \
		asm volatile("/* " #n " */" ::: "memory"); \
		return; \
	}
	JOIN(40) /* vendor */
	JOIN(56) /* SA */
	JOIN(64) /* device management */
	read_kernel(r->mad, MAD_SIZE, 0); /* fails, and so zeroes */
	give_up();
}

INLINE int send_wanted(struct port *port, const struct ib_mad_send_buf *buf)
{
	return wanted(port, READ(void *, buf->agent, AGENT_DEVICE), READ(u8, buf->agent, AGENT_PORT), buf->mad);
}

INLINE int is_umad(void *wr, const struct ib_mad_send_buf *buf)
{
	return READ(void *, buf->context[0], PACKET_SEND_BUF) == wr + WR_SEND_BUF;
}

/* copy_umad_address fills in the address that a program gave, if the send is a program's. */
INLINE void copy_umad_address(struct record *r, void *wr, const struct ib_mad_send_buf *buf)
{
	if (is_umad(wr, buf)) {
		struct umad_address to = READ(struct umad_address, buf->context[0], PACKET_ADDRESS);

		r->remote_lid = __builtin_bswap16(to.big_endian_lid);
		r->sl = to.sl;
		r->path_bits = to.path_bits;
	}
}
