//go:build !linux

package lab

import "syscall"

// childAttributes leaves a child in our process group, where Ctrl-C reaches it.
func childAttributes() *syscall.SysProcAttr { return nil }
