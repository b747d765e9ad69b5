/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/*
 * What the programs read of the kernel's RDMA structures, as 64-bit kernels lay them out.
 *
 * Vendor driver stacks ship modules without BTF, so nothing is relocated. Only members that keep their place
 * from release to release are named here, and each hook cross-checks what it reads (see confused). The two that
 * do move, ib_device.name and the list of RMPP segments, are found at run time.
 */

struct ib_mad_send_wc {
	void *send_buf;
	u32 status;
};

struct ib_mad_send_buf {
	void *next, *mad, *agent, *ah, *context[2];
	u32 hdr_len, data_len, seg_count, seg_size, seg_rmpp_size, timeout_ms, retries;
};

struct ib_wc {
	u8 unused[36];
	u32 src_qp, slid, flags;
	u16 pkey_index;
	u8 sl, path_bits;
};

struct ib_mad_qp_info {
	void *port_private, *qp;
};

struct ib_mad_port_private {
	void *list[2], *device;
	u32 port;
};

/* From ib_ud_wr.remote_qpn on. */
struct ud_destination {
	u32 qpn, qkey;
	u16 pkey_index;
};

/* From ib_umad_packet.mad.hdr.lid on. */
struct umad_address {
	u16 big_endian_lid;
	u8 sl, path_bits;
};

enum {
	AGENT_DEVICE = 0, /* ib_mad_agent */
	AGENT_PORT = 72,
	QP_DEVICE = 0, /* ib_qp */
	WC_STATUS = 8, /* ib_wc */
	PACKET_SEND_BUF = 0, /* ib_umad_packet */
	PACKET_HEADER = 40,
	PACKET_ADDRESS = 68,
	HEADER_MARK = 60, /* ib_user_mad_hdr, in its reserved bytes */
	WR_SEND_BUF = 56, /* ib_mad_send_wr_private */
	WR_DESTINATION = 216,
	WR_SEGMENTS_MIN = 272,
	WR_SEGMENTS_MAX = 400,
	SEGMENTS_CURRENT = 24, /* cur_seg, from rmpp_list */
	SEGMENT_DATA = 20, /* ib_rmpp_segment */

	WC_SUCCESS = 0,
	WC_FLUSHED = 5, /* also how the MAD layer ends a cancelled send */
	WC_TIMED_OUT = 20,
	WC_HAS_GRH = 1,
};
