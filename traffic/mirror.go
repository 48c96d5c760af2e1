package traffic

import "slices"

// addMirrors adds a RequestMirror filter to each rule that sends to a split Service alone.
// A mirror copies all of a rule's requests, so a shared rule would hand the twin another backend's.
func (e *editor) addMirrors(splits []Split) {
	for _, split := range splits {
		if split.Mirror == 0 || !e.carriesRequests() {
			continue
		}
		for _, rule := range e.rules {
			refs := rule.list("backendRefs")
			if len(refs) != 1 || !e.sendsTo(rule, split.service()) {
				continue
			}
			target := refs[0].clone()
			target["name"] = split.Twin
			delete(target, "weight")
			delete(target, "filters")
			mirror := map[string]any{"backendRef": map[string]any(target)}
			if split.Mirror < 100 {
				mirror["percent"] = int64(split.Mirror)
			}
			rule.setList("filters", append(rule.list("filters"), node{"type": "RequestMirror", "requestMirror": mirror}))
			e.touch(split)
		}
	}
}

func (e *editor) removeMirrors(splits []Split) {
	for _, rule := range e.rules {
		all := rule.list("filters")
		kept := slices.DeleteFunc(slices.Clone(all), func(filter node) bool {
			target := filter.child("requestMirror").child("backendRef").service(e.namespace)
			return slices.ContainsFunc(splits, func(s Split) bool { return s.Mirror > 0 && s.twin() == target })
		})
		if len(kept) < len(all) {
			rule.setList("filters", kept)
		}
	}
}
