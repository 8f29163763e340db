// Package devstack runs a whole private sandq on one machine: Redis, NATS,
// containerd, a dispatcher and a worker.
package devstack
