package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestOnlyYesConfirms(t *testing.T) {
	cmd := &cobra.Command{}
	cmd.SetErr(io.Discard)
	for typed, want := range map[string]bool{"y\n": true, " Yes\r\n": true, "\n": false, "": false, "n\n": false, "yes please\n": false} {
		cmd.SetIn(strings.NewReader(typed))
		if got, err := confirm(t.Context(), cmd); got != want || err != nil {
			t.Errorf("%q: got %t, %v", typed, got, err)
		}
	}
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	cmd.SetIn(silent)
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	if got, err := confirm(interrupted, cmd); got || err == nil {
		t.Errorf("when interrupted: got %t, %v", got, err)
	}
}
