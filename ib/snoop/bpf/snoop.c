// SPDX-License-Identifier: MIT OR GPL-2.0
/* Copies MADs out of the kernel's MAD layer. After a change, run "go generate" in ib/snoop. */
#include "helpers.h"
#include "layout.h"

char licence_text[] SEC("license") = "Dual MIT/GPL";

enum { MAD_SIZE = 256, GRH_SIZE = 40, NAME_WORDS = 8, CLASS_CM = 7, ATTR_REQ = 0x10 };

/* These three mirror Kind, Sender and record in the Go package. */
enum kind { SENT = 1, RECEIVED, TIMED_OUT, SEND_ERROR, RETRIED };
enum sender { KERNEL_CM = 1, KERNEL_SA, UMAD };
struct record {
	u64 ns;
	u64 lost; /* by this ring so far */
	u32 remote_qpn, qkey;
	u16 remote_lid, pkey_index;
	u8 kind, sender, completion, port, sl, path_bits, has_grh, unused;
	u32 unused2;
	u64 device[NAME_WORDS];
	u8 grh[GRH_SIZE];
	u8 mad[MAD_SIZE];
};

struct mad_header {
	u8 base_version, class, unused[6];
	u64 tid;
	u8 attr[2];
};

/* Set by the loader. The verifier knows the values, and removes the filters that are off. */
const volatile u32 name_offset; /* of ib_device.name */
const volatile u32 trace_dlid, trace_sl, trace_tid, trace_rqpn; /* offsets in the formatted send tracepoint */
const volatile u64 only_device[NAME_WORDS];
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

/*
 * Failures. No tracepoint sees a time-out, so these probe the send handlers, which every send passes once.
 * All but failures leave after one read.
 */

INLINE int send_ended(void **regs, enum sender sender)
{
	struct ib_mad_send_wc wc = READ(struct ib_mad_send_wc, regs[ARG2], 0);
	struct ib_mad_send_buf buf;
	struct record *r;
	struct port port;

	if (wc.status == WC_SUCCESS || wc.status == WC_FLUSHED)
		return 0;
	read_kernel(&buf, sizeof(buf), wc.send_buf);
	if (buf.agent != regs[ARG1])
		return give_up();
	if (!send_wanted(&port, &buf))
		return 0;
	r = begin(wc.status == WC_TIMED_OUT ? TIMED_OUT : SEND_ERROR, 0, &port);
	if (!r)
		return 0;
	r->sender = sender;
	r->completion = wc.status;
	copy_send(r, wc.send_buf - WR_SEND_BUF, &buf);
	if (sender == UMAD) {
		struct ib_umad_packet packet;

		read_kernel(&packet, sizeof(packet), buf.context[0]);
		if (packet.send_buf == wc.send_buf) {
			r->remote_lid = __builtin_bswap16(packet.big_endian_lid);
			r->sl = packet.sl;
			r->path_bits = packet.path_bits;
		}
	}
	return finish(r);
}

SEC("kprobe") int cm_send_ended(void **regs) { return send_ended(regs, KERNEL_CM); }
SEC("kprobe") int sa_send_ended(void **regs) { return send_ended(regs, KERNEL_SA); }
SEC("kprobe") int umad_send_ended(void **regs) { return send_ended(regs, UMAD); }

/* req_retried reports the second copy of a CM REQ. Any other send but a second copy leaves after one read. */
SEC("raw_tp") int req_retried(void **args)
{
	void *wr = args[0];
	struct ib_mad_send_buf buf;
	struct mad_header h;
	struct record *r;
	struct port port;

	read_kernel(&buf, sizeof(buf), wr + WR_SEND_BUF);
	if (buf.retries != 1)
		return 0;
	if (read_kernel(&h, sizeof(h), buf.mad))
		return give_up();
	if (h.class != CLASS_CM || h.attr[0] || h.attr[1] != ATTR_REQ || !send_wanted(&port, &buf))
		return 0;
	r = begin(RETRIED, 0, &port);
	if (!r)
		return 0;
	copy_send(r, wr, &buf);
	return finish(r);
}

/*
 * Sends. The DLID and SL hide in the driver's address handle, and only the formatted tracepoint asks the driver;
 * only the raw one has the MAD. The formatted one is attached first, so it runs first, and leaves a note on this CPU.
 * Each of the three places that post a send has its own note and programs, since one can interrupt another.
 */

struct note {
	u64 tid;
	u32 dlid, qpn;
	u8 sl, fresh;
};

enum site { DIRECT, DEQUEUED, REPOSTED, SITES };

PER_CPU_ARRAY(struct note, SITES) notes SEC(".maps");

INLINE int leave_note(void *trace, u32 site)
{
	struct note *note = map_lookup(&notes, &site);

	if (note) {
		read_kernel(&note->tid, sizeof(note->tid), trace + trace_tid);
		read_kernel(&note->dlid, sizeof(note->dlid), trace + trace_dlid);
		read_kernel(&note->qpn, sizeof(note->qpn), trace + trace_rqpn);
		read_kernel(&note->sl, sizeof(note->sl), trace + trace_sl);
		note->fresh = 1;
	}
	return 1; /* 0 would hide the event from perf's other users */
}

INLINE int sent(void *wr, u32 site)
{
	struct note *note = map_lookup(&notes, &site);
	struct ib_mad_send_buf buf;
	struct record *r;
	struct port port;
	int noted;

	if (!note)
		return 0;
	/* The kernel skips the formatted program while another one runs on this CPU. The MAD still counts. */
	noted = note->fresh;
	note->fresh = 0;
	read_kernel(&buf, sizeof(buf), wr + WR_SEND_BUF);
	if (!buf.mad || !buf.agent)
		return give_up();
	if (!send_wanted(&port, &buf))
		return 0;
	r = begin(SENT, 1, &port);
	if (!r)
		return 0;
	copy_send(r, wr, &buf);
	/* A note with another TID is from before this program was attached. */
	if (noted && note->tid == ((struct mad_header *)r->mad)->tid) {
		r->remote_lid = note->dlid;
		r->sl = note->sl;
		if (note->qpn != r->remote_qpn)
			give_up();
	}
	return finish(r);
}

SEC("tracepoint") int note_direct(void *trace) { return leave_note(trace, DIRECT); }
SEC("tracepoint") int note_dequeued(void *trace) { return leave_note(trace, DEQUEUED); }
SEC("tracepoint") int note_reposted(void *trace) { return leave_note(trace, REPOSTED); }
SEC("raw_tp") int sent_direct(void **args) { return sent(args[0], DIRECT); }
SEC("raw_tp") int sent_dequeued(void **args) { return sent(args[0], DEQUEUED); }
SEC("raw_tp") int sent_reposted(void **args) { return sent(args[0], REPOSTED); }

SEC("raw_tp") int received(void **args)
{
	struct ib_mad_qp_info qp = READ(struct ib_mad_qp_info, args[0], 0);
	struct ib_mad_port_private owner = READ(struct ib_mad_port_private, qp.port_private, 0);
	void *mad = args[2];
	struct record *r;
	struct port port;
	struct ib_wc wc;

	if (READ(void *, qp.qp, QP_DEVICE) != owner.device)
		return give_up();
	if (!wanted(&port, owner.device, owner.port, mad))
		return 0;
	r = begin(RECEIVED, 1, &port);
	if (!r)
		return 0;
	read_kernel(&wc, sizeof(wc), args[1]);
	r->remote_qpn = wc.src_qp;
	r->remote_lid = wc.slid;
	r->pkey_index = wc.pkey_index;
	r->sl = wc.sl;
	r->path_bits = wc.path_bits;
	r->has_grh = wc.flags & WC_HAS_GRH;
	read_kernel(r->grh, GRH_SIZE + MAD_SIZE, mad - GRH_SIZE); /* a receive buffer starts with room for a GRH */
	return finish(r);
}

/* The loader finds name_offset in this copy, which it provokes by reading a device's firmware version. */
u8 device_sample[2048];

SEC("kprobe") int sample_device(void **regs)
{
	read_kernel(device_sample, sizeof(device_sample), regs[ARG1]);
	return 0;
}
