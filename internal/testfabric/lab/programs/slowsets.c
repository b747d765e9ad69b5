/*
 * slowsets: makes a real OpenSM take longer over each Set and Delete, so that a few ports load it as thousands would.
 * Its queues, its threads and its Gets stay as they are.
 *
 * It is preloaded into OpenSM by lab.SlowSM. Each request takes SET_MS milliseconds longer, and the file SET_LOG grows by
 * a byte for each one that has been served.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void handler(void *context, void *request);

struct wrapped {
	handler *serve;
	void *context;
};

static void *set_queue;
static int pause_us, log_fd = -1;

int cl_disp_init(void *queue, uint32_t threads, const char *name)
{
	int (*real)(void *, uint32_t, const char *) = dlsym(RTLD_NEXT, "cl_disp_init");

	if (name && !strcmp(name, "subnadmin_set") && getenv("SET_MS")) {
		set_queue = queue;
		pause_us = 1000 * atoi(getenv("SET_MS"));
		if (getenv("SET_LOG"))
			log_fd = open(getenv("SET_LOG"), O_WRONLY | O_CREAT | O_TRUNC, 0644);
	}
	return real(queue, threads, name);
}

static void serve_slowly(void *context, void *request)
{
	struct wrapped *w = context;

	usleep(pause_us);
	w->serve(w->context, request);
	if (log_fd >= 0 && write(log_fd, ".", 1) != 1)
		abort();
}

void *cl_disp_register(void *queue, uint32_t id, handler *serve, void *context)
{
	void *(*real)(void *, uint32_t, handler *, void *) = dlsym(RTLD_NEXT, "cl_disp_register");
	struct wrapped *w;

	if (queue != set_queue || !serve)
		return real(queue, id, serve, context);
	if (!(w = malloc(sizeof *w)))
		abort();
	*w = (struct wrapped){serve, context};
	return real(queue, id, serve_slowly, w);
}
