package main

import (
	"os"
	"regexp"
	"strconv"
	"syscall"
)

// readOnlyMapping finds in /proc/self/smaps a mapping's range, its file, and how much of it differs from the file.
var readOnlyMapping = regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) r-.p \S+ \S+ \d+ +(/.*)\n(?s:.*?)^Anonymous: +(\d+) kB`)

// unmapProgram lets go of the program's code and constants. Starting up touches those of every command, and the
// controller needs few of them again. They stay in the kernel's cache, from which each is mapped anew when it is used.
func unmapProgram() {
	program, _ := os.Executable()
	mappings, _ := os.ReadFile("/proc/self/smaps") // Without either, nothing matches.
	for _, m := range readOnlyMapping.FindAllStringSubmatch(string(mappings), -1) {
		// A loader writes addresses into some pages before it makes them read-only, and those would be lost.
		if m[3] != program || m[4] != "0" {
			continue
		}
		start, _ := strconv.ParseUint(m[1], 16, 64) // Both matched hexadecimal digits.
		end, _ := strconv.ParseUint(m[2], 16, 64)
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, uintptr(start), uintptr(end-start), syscall.MADV_DONTNEED) // It is only advice.
	}
}
