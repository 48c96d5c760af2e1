package onhosts

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func TestOnlyACandidateThatTakesHostAfterHostIsBlamed(t *testing.T) {
	lost := func(host string, started, died int64) config.ProgramInstance {
		return config.ProgramInstance{Host: host, Hash: "v2", Unreachable: true, CreatedAt: metav1.NewTime(time.Unix(started, 0)), ChangedAt: metav1.NewTime(time.Unix(died, 0))}
	}
	for name, c := range map[string]struct {
		instances []config.ProgramInstance
		blamed    bool
	}{
		"one host":                   {[]config.ProgramInstance{lost("a", 1, 10)}, false},
		"two at once":                {[]config.ProgramInstance{lost("a", 1, 10), lost("b", 1, 11)}, false},
		"the one that took over too": {[]config.ProgramInstance{lost("a", 1, 10), lost("b", 10, 30)}, true},
	} {
		d := &Driver{program: &config.Program{}, status: &config.ProgramStatus{Instances: c.instances}}
		if got := d.hostsKilledBy("v2"); (len(got) > 0 && got[0].CrashLoop != "") != c.blamed {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
