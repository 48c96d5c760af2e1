package traffic

import (
	"maps"
	"reflect"
	"slices"
)

// Flux's helm-controller looks for drift with a read and then a dry run. If Perch edits a route between the two, it takes
// that edit for a correction that is due, and sends it as a JSON patch with no precondition. So the edit is made twice.
// A second removal fails and a second replacement changes nothing, but what Perch appended to a list is appended again.

// repeats reports whether a part of an update is the stored one, except for lists that have their end twice.
func repeats(stored, update any) bool {
	switch update := update.(type) {
	case map[string]any:
		fields, ok := stored.(map[string]any)
		return ok && maps.EqualFunc(fields, update, repeats)
	case []any:
		entries, ok := stored.([]any)
		n, added := len(entries), len(update)-len(entries)
		return ok && added >= 0 && added <= n &&
			slices.EqualFunc(entries, update[:n], repeats) && reflect.DeepEqual(entries[n-added:], update[n:])
	}
	return reflect.DeepEqual(stored, update)
}
