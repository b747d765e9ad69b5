/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/*
 * Which process sent a MAD. The kernel may post a send from any thread: a retry, or a request that had to wait for room.
 * So the process is noted when it writes, under the address of the kernel's packet, and looked up at each send.
 * Every write replaces what an earlier packet at that address left.
 */

enum { MADRIGAL_MARK = 0x4d44474c }; /* mirrors senderMark in ib/umad */

const volatile u8 with_outsiders;

LRU_HASH(u64, u32, 8192) writers SEC(".maps");

SEC("raw_tp") int umad_written(void **args)
{
	u64 packet = (u64)args[1] - PACKET_HEADER;
	u32 process = process_and_thread() >> 32;

	if (READ(u32, args[1], HEADER_MARK) == MADRIGAL_MARK)
		map_delete(&writers, &packet);
	else
		map_update(&writers, &packet, &process, 0);
	return 0;
}

/* outsider_of returns the process that wrote a send, or 0 if that was the kernel or Madrigal. */
INLINE u32 outsider_of(void *wr, const struct ib_mad_send_buf *buf)
{
	u64 packet = (u64)buf->context[0];
	u32 *process;

	if (!with_outsiders || !is_umad(wr, buf))
		return 0;
	process = map_lookup(&writers, &packet);
	return process ? *process : 0;
}
