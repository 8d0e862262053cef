const assert = require('node:assert')
const test = require('node:test')
const { stringify } = require('..')

test('repeats the key for an array', () => {
  assert.strictEqual(stringify({ a: [1, 2], b: 'x y' }), 'a=1&a=2&b=x%20y')
})
