package programs

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestWithoutCondaOneLineSaysWhatToInstall(t *testing.T) {
	t.Setenv("PERCH_LAB_CACHE", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	_, err := Path(t.Context(), "etcd")
	if err == nil || !strings.Contains(err.Error(), "install micromamba, mamba or conda") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

// The installer here is a script whose first run breaks off half way.
func TestAnInterruptedInstallIsRedoneOnceForAllCallers(t *testing.T) {
	tools := t.TempDir()
	t.Setenv("PERCH_LAB_CACHE", t.TempDir())
	t.Setenv("PATH", tools+":/usr/bin:/bin")
	script := `#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
mkdir "$2" "$2/bin" || exit
echo >> "$0.runs"
echo half > "$2/bin/etcd"
[ -e "$0.broke" ] || { touch "$0.broke"; exit 1; }
sleep 0.2
echo whole > "$2/bin/etcd"
`
	installer := filepath.Join(tools, "micromamba")
	if err := os.WriteFile(installer, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := Path(t.Context(), "etcd"); err == nil {
		t.Fatal("a failed install gave a path")
	}
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			path, err := Path(t.Context(), "etcd")
			if content, _ := os.ReadFile(path); string(content) != "whole\n" {
				t.Errorf("got %q, %v", content, err)
			}
		})
	}
	callers.Wait()
	if runs, _ := os.ReadFile(installer + ".runs"); len(runs) != 2 {
		t.Errorf("the installer ran %d times, want 2", len(runs))
	}
}
