/* Small StarPU programs that pause in different ways. Usage: programs NAME SPEED
 *
 * Kernels sleep, and SPEED divides their time, which makes a machine that much faster. The
 * program's own work does not change. It prints the milliseconds until all tasks had ended.
 *
 * Each NAME.rec is the tasks.rec of one run at speed 1 under StarPU 1.4.12, with STARPU_NCPU=2 and
 * STARPU_SCHED=eager. times.csv has the least of five runs at each speed.
 */
#include <starpu.h>
#include <string.h>
#include <unistd.h>

static double speed;
static starpu_data_handle_t data[16];
static float values[16][1024];
static int runs_left = 5;

static void work(void *buffers[], void *milliseconds) { usleep((long)milliseconds * 1000 / speed); }
static void nothing(void *buffers[], void *argument) {}
static void compute(int milliseconds) { usleep(milliseconds * 1000); }

static struct starpu_codelet codelet = {.cpu_funcs = {work}, .nbuffers = STARPU_VARIABLE_NBUFFERS, .name = "work"};
static struct starpu_codelet zero = {.cpu_funcs = {nothing}, .nbuffers = 1, .modes = {STARPU_W}};
static struct starpu_codelet add = {.cpu_funcs = {nothing}, .nbuffers = 2, .modes = {STARPU_RW | STARPU_COMMUTE, STARPU_R}};

static struct starpu_task *task_on(starpu_data_handle_t handle, long milliseconds, int mode)
{
	struct starpu_task *task = starpu_task_create();
	task->cl = &codelet;
	task->cl_arg = (void *)milliseconds;
	task->nbuffers = 1;
	task->handles[0] = handle;
	task->modes[0] = mode;
	return task;
}

static void submit(struct starpu_task *task) { if (starpu_task_submit(task)) abort(); }
static void update(int datum, long milliseconds) { submit(task_on(data[datum], milliseconds, STARPU_RW)); }
static void declare(int datum) { starpu_vector_data_register(data + datum, 0, (uintptr_t)values[datum], 1024, 4); }

static void update_and_wait(int datum, long milliseconds)
{
	struct starpu_task *task = task_on(data[datum], milliseconds, STARPU_RW);
	task->synchronous = 1;
	submit(task);
}

static void stop_regenerating(void *unused) { if (!--runs_left) starpu_task_get_current()->regenerate = 0; }
static void hold_and_release(void *unused) { compute(60); starpu_data_release(data[0]); }
static void end_outer(void *outer) { starpu_task_end_dep_release(outer); }

static void submit_next(void *unused)
{
	if (!runs_left--) return;
	struct starpu_task *task = task_on(data[runs_left], 30, STARPU_RW);
	task->callback_func = submit_next;
	submit(task);
}

static void submit_inner(void *buffers[], void *milliseconds)
{
	struct starpu_task *outer = starpu_task_get_current(), *inner = task_on(data[1], 100, STARPU_RW);
	starpu_task_end_dep_add(outer, 1);
	inner->callback_func = end_outer;
	inner->callback_arg = outer;
	submit(inner);
	work(buffers, milliseconds);
}

static struct starpu_codelet nesting = {.cpu_funcs = {submit_inner}, .nbuffers = STARPU_VARIABLE_NBUFFERS, .name = "outer"};

#define PROGRAM(name) if (!strcmp(program, name))

static void run(const char *program)
{
	struct starpu_data_filter halves = {.filter_func = starpu_vector_filter_block, .nchildren = 2};
	struct starpu_task *task;
	starpu_data_handle_t parts[2];
	int i, j;

	PROGRAM("wait-for-one") for (i = 0; i < 5; i++) update_and_wait(i, 40);
	PROGRAM("wait-beside-a-long-task") {
		update(9, 150);
		for (i = 0; i < 5; i++) update_and_wait(i, 40);
	}
	PROGRAM("wait-then-compute") for (i = 0; i < 5; i++) {
		if (i) compute(20);
		update_and_wait(i, 20 + 10 * i);
	}
	PROGRAM("wait-for-all") for (i = 0; i < 4; i++) {
		if (i) compute(10);
		for (j = 0; j < 4; j++) update(j, 20 + 4 * j);
		starpu_task_wait_for_all();
	}
	PROGRAM("compute-beside-long-tasks") for (i = 0; i < 8; i++) {
		if (i) compute(30);
		update(i, 50);
	}
	PROGRAM("compute-beside-short-tasks") for (i = 0; i < 8; i++) {
		if (i) compute(30);
		update(i, 4 + 2 * i);
	}
	PROGRAM("acquire") for (i = 0; i < 3; i++) {
		update(0, 40);
		update(1 + i, 60);
		starpu_data_acquire(data[0], STARPU_RW);
		compute(30);
		starpu_data_release(data[0]);
		update(0, 10);
	}
	PROGRAM("submit-while-holding") {
		update(0, 40);
		starpu_data_acquire(data[0], STARPU_RW);
		update(0, 50);
		update(1, 50);
		compute(80);
		starpu_data_release(data[0]);
	}
	PROGRAM("hold-in-a-callback") {
		update(0, 40);
		starpu_data_acquire_cb(data[0], STARPU_RW, hold_and_release, NULL);
		update(0, 50);
		update(1, 10);
	}
	PROGRAM("partition") {
		update(0, 60);
		starpu_data_partition(data[0], &halves);
		for (i = 0; i < 2; i++) submit(task_on(starpu_data_get_sub_data(data[0], 1, i), 60, STARPU_RW));
		starpu_data_unpartition(data[0], 0);
		update(0, 60);
	}
	PROGRAM("partition-asynchronously") {
		starpu_data_partition_plan(data[0], &halves, parts);
		update(0, 60);
		for (i = 0; i < 2; i++) submit(task_on(parts[i], 60, STARPU_RW));
		update(0, 60);
		starpu_data_partition_clean(data[0], 2, parts);
	}
	PROGRAM("unregister") for (i = 0; i < 4; i++) {
		update(i, 40);
		starpu_data_unregister(data[i]);
		declare(i);
	}
	PROGRAM("submit-from-callbacks") submit_next(NULL);
	PROGRAM("end-dependency") {
		task = task_on(data[0], 10, STARPU_RW);
		task->cl = &nesting;
		submit(task);
		update(0, 100);
	}
	PROGRAM("reduce") {
		starpu_data_set_reduction_methods(data[0], &add, &zero);
		for (i = 0; i < 6; i++) submit(task_on(data[0], 30, STARPU_REDUX));
		update(0, 30);
		starpu_data_cpy(data[1], data[0], 0, NULL, NULL);
		update(2, 30);
	}
	PROGRAM("commute") for (i = 0; i < 6; i++) submit(task_on(data[0], 30, STARPU_RW | STARPU_COMMUTE));

	/* A trace of these does not hold enough to replay them. */
	PROGRAM("regenerate") {
		task = task_on(data[0], 30, STARPU_RW);
		task->regenerate = 1;
		task->destroy = task->sequential_consistency = 0;
		task->callback_func = stop_regenerating;
		submit(task);
	}
	PROGRAM("resubmit") {
		task = task_on(data[0], 30, STARPU_RW);
		task->destroy = task->detach = 0;
		for (i = 0; i < 4; i++) {
			submit(task);
			if (starpu_task_wait(task)) abort();
			update_and_wait(0, 10);
		}
	}
	PROGRAM("tags") for (i = 0; i < 4; i++) {
		task = task_on(data[i], 40, STARPU_RW);
		task->use_tag = 1;
		task->tag_id = i + 1;
		if (i) starpu_tag_declare_deps((starpu_tag_t)i + 1, 1, (starpu_tag_t)i);
		submit(task);
	}
	PROGRAM("paused-runtime") {
		starpu_pause();
		update(0, 30);
		update(1, 30);
		compute(100);
		starpu_resume();
	}
}

int main(int count, char **words)
{
	speed = atof(words[2]);
	if (starpu_init(NULL)) return 1;
	for (int i = 0; i < 16; i++) declare(i);
	double start = starpu_timing_now();
	run(words[1]);
	starpu_task_wait_for_all();
	printf("%.1f\n", (starpu_timing_now() - start) / 1000);
	for (int i = 0; i < 16; i++) starpu_data_unregister(data[i]);
	starpu_shutdown();
	return 0;
}
