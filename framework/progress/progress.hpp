// progress decides when a worker is polled, and by which thread. Messages pass through it only inside those polls.
//
//   Waiter           the user's polls and waits: it spins, then yields, then sleeps on the modules' descriptors
//   ProgressThread   polls while the user computes, and defers the user's handlers and callbacks
//   WorkerLock       keeps the two apart, and the threads of a locked worker
#pragma once

#include "progress/progress_thread.hpp"
#include "progress/waiter.hpp"
