package main

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// asInvoked adapts the root command to the name under which it was started. kubectl runs
// kubectl-perch for `kubectl perch`, and kubectl_complete-perch to complete its arguments.
func asInvoked(root *cobra.Command, argv []string) *cobra.Command {
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl-perch":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl perch"}
		root.CompletionOptions.DisableDefaultCmd = true // kubectl's own script covers its plugins.
	case "kubectl_complete-perch":
		root.CompletionOptions.DisableDefaultCmd = true
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, argv[1:]...))
	}
	return root
}
