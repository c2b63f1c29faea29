// Threads that sleep, of which the one named "woken" spins from the first line of input on.

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

static sem_t alarms[2];

static void *sleep_then_spin(void *alarm) {
    while (sem_wait(alarm) != 0) {
    }
    for (volatile unsigned turns = 0;; turns++) {
    }
    return NULL;
}

int main(void) {
    const char *names[] = {"woken", "asleep"};
    for (int number = 0; number < 2; number++) {
        pthread_t thread;
        sem_init(&alarms[number], 0, 0);
        pthread_create(&thread, NULL, sleep_then_spin, &alarms[number]);
        pthread_setname_np(thread, names[number]);
    }
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {
        sem_post(&alarms[0]);
    }
    return 0;
}
