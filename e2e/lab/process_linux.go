package lab

import "syscall"

// childAttributes has the kernel kill a child when we die. Its own process group keeps Ctrl-C from it, so that a
// caller who handles that signal still has a cluster to wind down.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
