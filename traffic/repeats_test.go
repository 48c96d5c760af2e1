package traffic

import (
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
)

// appendAgain appends to each list of a value what it has gained since before, as a JSON patch does when it is sent twice.
func appendAgain(before, value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields, _ := before.(map[string]any)
		for key := range fields {
			if _, kept := value[key]; kept {
				value[key] = appendAgain(fields[key], value[key])
			}
		}
	case []any:
		entries, _ := before.([]any)
		shared := min(len(entries), len(value))
		for i := range shared {
			value[i] = appendAgain(entries[i], value[i])
		}
		return slices.Concat(value, runtime.DeepCopyJSONValue(value[shared:]).([]any))
	}
	return value
}

func TestAnEditThatIsMadeTwiceIsKeptOnce(t *testing.T) {
	splits := append([]Split{idle("a"), weighted("a", 50), stuck("a", firstRound), stuck("a", secondRound)}, everyKindOfStep...)
	const filtered = `{matches: [{path: {value: /x}}, {path: {value: /y}}], backendRefs: [{name: a, weight: 2}, {name: b, weight: 1}], filters: [{type: X}]}`
	for _, rules := range []string{rulesText(plainRule), rulesText(plainRule, filtered), rulesText(`{backendRefs: [{name: a, weight: 1}], filters: [{type: X}]}`)} {
		for _, from := range splits {
			for _, to := range splits[1:] {
				before := route(t, "HTTPRoute", rules)
				shift(t, before, from)
				stored := before.DeepCopy()
				shift(t, stored, to)
				update := stored.DeepCopy()
				appendAgain(before.Object["spec"], update.Object["spec"])
				if keep(t, stored, update); !reflect.DeepEqual(update, stored) {
					t.Fatalf("from %+v to %+v:\ngot  %v\nwant %v", from, to, update, stored)
				}
				shift(t, update, idle("a"))
				wantRules(t, update, rules)
			}
		}
	}
}
