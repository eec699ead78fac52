// Prints what a program can observe of its surroundings. The first argument names the probe.
// With PROBE_STARTS_CUDA set, it first starts the CUDA driver, which makes a stub watch it more closely.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t counts[NSIG], last_value;

static void count(int signal, siginfo_t *info, void *context) {
    counts[signal]++;
    if (info->si_code == SI_QUEUE) last_value = info->si_value.sival_int;
}

static void count_signals(void) {
    struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int signal = 1; signal < NSIG; signal++)
        if (signal != SIGCHLD) sigaction(signal, &action, NULL);
}

static void print_counts(const char *who) {
    printf("%s got", who);
    for (int signal = 1; signal < NSIG; signal++)
        if (counts[signal]) printf(" %dx%d", signal, counts[signal]);
    printf(", value %d\n", last_value);
}

static void wait_for_end_of_input(void) {
    while (read(0, &(char){0}, 1) > 0) {}
}

// The program and a child count their signals until their input ends.
static int signals(int expected) {
    count_signals();
    if (!fork()) {
        wait_for_end_of_input();
        print_counts("child");
        return 0;
    }
    puts("ready");
    for (int kinds = 0; kinds < expected; usleep(1000)) {
        kinds = 0;
        for (int signal = 1; signal < NSIG; signal++) kinds += counts[signal] > 0;
    }
    puts("counted");
    wait(NULL);
    print_counts("program");
    return 0;
}

static int inherited(char **arguments, const char *descriptors) {
    for (; *arguments; arguments++) printf("argument %s\n", *arguments);
    for (char **variable = environ; *variable; variable++) puts(*variable);
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        if (action.sa_handler == SIG_IGN) printf("ignored %d\n", signal);
        if (sigismember(&mask, signal)) printf("blocked %d\n", signal);
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    printf("descriptors%s\numask %o\nfiles %ld\n", descriptors, umask(0), (long)files.rlim_cur);
    printf("personality %x\nnew rights %d\n", personality(0xffffffff), !prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    return 0;
}

// Children exit all the time, and the wait must neither fail nor last for ever.
static int quiet_wait(void) {
    for (int child = 1; child <= 8; child++)
        if (!fork()) _exit(usleep(child * 50000));
    struct epoll_event event;
    int result = epoll_wait(epoll_create1(0), &event, 1, 150);
    printf("epoll_wait gave %d %s\n", result, result < 0 ? strerror(errno) : "");
    while (wait(NULL) > 0) {}
    return 0;
}

static int handled_wait(void) {
    count_signals();
    ualarm(50000, 50000);
    struct epoll_event event;
    int result = epoll_wait(epoll_create1(0), &event, 1, -1);
    printf("epoll_wait gave %d %s\n", result, strerror(errno));
    return 0;
}

static int wait_for_input(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    puts("ready");
    while (epoll_wait(set, &event, 1, -1) < 0) printf("epoll_wait failed: %s\n", strerror(errno));
    return 0;
}

static int stopped_child(void) {
    int ticks[2], status;
    pipe2(ticks, O_NONBLOCK);
    pid_t child = fork();
    while (!child) write(ticks[1], "", 1), usleep(1000);
    kill(child, SIGSTOP);
    waitpid(child, &status, WUNTRACED);
    printf("stopped by %d\n", WIFSTOPPED(status) ? WSTOPSIG(status) : 0);
    while (read(ticks[0], &(char){0}, 1) > 0) {}
    usleep(100000);
    printf("it %s\n", read(ticks[0], &(char){0}, 1) > 0 ? "ran on" : "stood still");
    kill(child, SIGCONT);
    waitpid(child, &status, WCONTINUED);
    printf("continued %d\n", WIFCONTINUED(status));
    return kill(child, SIGKILL);
}

static void *thread_that_waits(void *barrier) {
    pthread_barrier_wait(barrier);
    return NULL;
}

static int threads(int count) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, count + 1);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_t *ids = calloc(count, sizeof *ids);
    for (int index = 0; index < count; index++)
        if (pthread_create(&ids[index], &small, thread_that_waits, &barrier)) return 1;
    pthread_barrier_wait(&barrier);
    for (int index = 0; index < count; index++) pthread_join(ids[index], NULL);
    printf("%d threads\n", count);
    return 0;
}

// All the processes live at once, and each executes a program.
static int processes(int count) {
    int gate[2], status, succeeded = 0;
    pipe2(gate, O_CLOEXEC);
    for (int index = 0; index < count; index++)
        if (!fork()) dup2(gate[0], 0), execlp("cat", "cat", NULL), _exit(1);
    close(gate[1]);
    while (wait(&status) > 0) succeeded += status == 0;
    printf("%d processes\n", succeeded);
    return 0;
}

// Like ssh-agent, this forbids debuggers, and leaves a child that loads a library once its input ends.
static int leave_child(int is_secretive) {
    prctl(PR_SET_DUMPABLE, !is_secretive);
    if (fork()) return 0;
    wait_for_end_of_input();
    printf("the child %s its library\n", dlopen("libm.so.6", RTLD_NOW) ? "has" : "lacks");
    return 0;
}

int main(int count, char **arguments) {
    char descriptors[256] = "";
    for (int descriptor = 0; descriptor < 64; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) sprintf(strchr(descriptors, 0), " %d", descriptor);
    setlinebuf(stdout);
    if (getenv("PROBE_STARTS_CUDA")) ((int (*)(int))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0);
    const char *probe = arguments[1];
    int number = count > 2 ? atoi(arguments[2]) : 0;
#define IS(name) !strcmp(probe, name)
    if (IS("signals")) return signals(number);
    if (IS("inherited")) return inherited(arguments, descriptors);
    if (IS("quiet-wait")) return quiet_wait();
    if (IS("handled-wait")) return handled_wait();
    if (IS("wait-for-input")) return wait_for_input();
    if (IS("stopped-child")) return stopped_child();
    if (IS("threads")) return threads(number);
    if (IS("processes")) return processes(number);
    if (IS("leave-child")) return leave_child(number);
    if (IS("raise")) return printf("process %d\n", getpid()), raise(number), puts("went on"), 0;
    if (IS("signal-parent")) return kill(getppid(), number), wait_for_end_of_input(), 0;
    if (IS("close-output")) return close(1), wait_for_end_of_input(), 0;
    if (IS("user")) return printf("user %d as %d, %s\n", getuid(), geteuid(), arguments[0]), 0;
    if (IS("echo")) {
        printf("process %d reads\n", getpid());
        for (char line[80]; fgets(line, sizeof line, stdin) && strcmp(line, "end\n");) printf("read <%.*s>\n", (int)strlen(line) - 1, line);
        return 0;
    }
    return number;
}
