// Program prints the path of one of the lab's pinned programs, and installs it first if need be.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/perch-delivery/perch/e2e/lab/internal/programs"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: program NAME")
		os.Exit(2)
	}
	path, err := programs.Path(context.Background(), os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(path)
}
