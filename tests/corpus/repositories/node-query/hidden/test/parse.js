const test = require('node:test')
const { parsesTo } = require('../support/expect')

test('pairs', () => parsesTo('?a=1&b=2', { a: '1', b: '2' }))
test('escapes', () => parsesTo('q=a+b%21', { q: 'a b!' }))
test('nothing', () => parsesTo('', {}))
test('a key twice', () => parsesTo('tag=a&tag=b', { tag: ['a', 'b'] }))
test('a key three times', () => parsesTo('n=1&x=&n=2&n=3', { n: ['1', '2', '3'], x: '' }))
