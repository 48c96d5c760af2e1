package judge

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/rollout/evidence"
)

type outages []evidence.HostOutage

func (o outages) Outages(context.Context, types.NamespacedName) []evidence.HostOutage { return o }

func hostDies(s *stage) {
	s.begin()
	s.request.OnHosts = true
	s.play(4, 0)
	counted, died := s.result.Measurements.Candidate.Requests, s.clock.Now()
	s.worker.hosts = outages{{Host: "web-1", Span: evidence.Span{From: died, To: died.Add(3 * s.interval)}}}
	s.play(3, 50)
	s.expect(evidence.Incomplete, "HostFailed", "host web-1")
	s.play(2, 0)
	s.expectCounts(counted+100, 0)
	s.play(3, 50)
	s.expect(evidence.Fail, "MoreErrors", "150 of 150")
}
