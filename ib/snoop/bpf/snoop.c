// SPDX-License-Identifier: MIT OR GPL-2.0
/* Copies MADs out of the kernel's MAD layer. After a change, run "go generate" in ib/snoop. */
#include "helpers.h"
#include "layout.h"
#include "record.h"
#include "failures.h"
#include "senders.h"

char licence_text[] SEC("license") = "Dual MIT/GPL";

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
	if (h.class != CLASS_CM || h.attr[0] || h.attr[1] != REQ || !send_wanted(&port, &buf))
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
 * Where it is unsafe there are no notes, and only a program's sends have a DLID and SL.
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
	r->outsider = outsider_of(wr, &buf);
	/* A note with another TID is from before this program was attached. */
	if (noted && note->tid == ((struct mad_header *)r->mad)->tid) {
		r->remote_lid = note->dlid;
		r->sl = note->sl;
		if (note->qpn != r->remote_qpn)
			give_up();
	} else {
		copy_umad_address(r, wr, &buf);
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
