package lab

import (
	"fmt"
	"syscall"
)

// GiveWay lowers the priority of the lab's own programs, which in a real cluster would not share a core with
// what is being measured. The API server and etcd, which it waits for, stay ahead of the rest. It needs Linux.
func (c *Cluster) GiveWay() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.programs {
		nice := 19
		if p == c.apiServer || p.command.Name == "etcd" {
			nice = 10
		}
		// Each thread has its own priority, and a program's group reaches them all.
		if err := syscall.Setpriority(syscall.PRIO_PGRP, p.PID(), nice); err != nil {
			return fmt.Errorf("lower the priority of %s: %w", p.command.Name, err)
		}
	}
	return nil
}
