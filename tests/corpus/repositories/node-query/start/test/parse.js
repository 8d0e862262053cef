const test = require('node:test')
const { parsesTo } = require('../support/expect')

test('pairs', () => parsesTo('?a=1&b=2', { a: '1', b: '2' }))
test('escapes', () => parsesTo('q=a+b%21', { q: 'a b!' }))
test('nothing', () => parsesTo('', {}))
