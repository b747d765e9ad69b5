/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* The little of the eBPF ABI that snoop.c uses. With no system header, the objects depend on clang alone. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

#define RING struct { int (*type)[27]; int (*max_entries)[4096]; } /* the loader sets the size */
#define PER_CPU_ARRAY(value_type, n) struct { int (*type)[6]; int (*max_entries)[n]; u32 *key; value_type *value; }
#define LRU_HASH(key_type, value_type, n) struct { int (*type)[9]; int (*max_entries)[n]; key_type *key; value_type *value; }

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;
static u64 (*const process_and_thread)(void) = (void *)14;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_kernel_string)(void *to, u32 size, const void *from) = (void *)115;
static void *(*const ring_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const ring_submit)(void *record, u64 flags) = (void *)132;

/* READ yields the value at an offset from a kernel address, or zero if that cannot be read. */
#define READ(type, base, offset) ({ type v_; read_kernel(&v_, sizeof(v_), (void *)(base) + (offset)); v_; })

/* A probed function's arguments, as indexes into struct pt_regs. */
#if defined(TARGET_amd64)
enum { ARG1 = 14, ARG2 = 13 };
#elif defined(TARGET_arm64)
enum { ARG1 = 0, ARG2 = 1 };
#endif
