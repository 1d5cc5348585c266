# Runs, in an empty directory, a passing and a failing test with the runner that the parser $1 reads.
# The flags are those of the Multilingual scripts.
exec 2>&1
export NO_COLOR=1 LANG=C.UTF-8
javascript() {
    echo "describe('sum', () => { it('is good', () => {}); it('is bad', () => { throw Error('no') });
        it.skip('is later', () => {}) })" |
        docker run --rm -i --pull never --network none --workdir /opt unirun-test:node \
            bash -c 'cat >a.test.js && echo {} >package.json && "$@"' bash "$@"
}
case $1 in
cargo)
    echo 'mod a { #[test] fn good() {} #[test] fn bad() { panic!() } #[test] #[ignore] fn later() {} }' >a.rs
    rustc --test a.rs && ./a
    ;;
gotest)
    echo 'package a; import "testing"
        func TestGood(t *testing.T) { t.Run("in part", func(*testing.T) {}) }
        func TestBad(t *testing.T) { t.Fail() }; func TestLater(t *testing.T) { t.Skip() }' >a_test.go
    GOTOOLCHAIN=local GOPROXY=off go test -vet=off -v a_test.go
    ;;
googletest)
    printf '#include <gtest/gtest.h>\nTEST(A, Good) {} TEST(A, Bad) { FAIL(); }' >a.cc
    g++ a.cc -lgtest -lgtest_main -pthread && ./a.out
    ;;
doctest)
    printf '#include <doctest/doctest.h>
        TEST_CASE("a") { SUBCASE("good") { CHECK(1 < 2); } SUBCASE("bad") { CHECK(1 > 2); } }' >a.cc
    g++ -DDOCTEST_CONFIG_IMPLEMENT_WITH_MAIN a.cc && ./a.out -s -r=xml
    ;;
jq)
    echo 'AC_INIT(a, 1) AM_INIT_AUTOMAKE(foreign) AC_CONFIG_FILES(Makefile) AC_OUTPUT' | sed 's/) /)\n/g' >configure.ac
    echo 'TESTS = good bad' >Makefile.am
    cp /bin/true good && cp /bin/false bad && autoreconf -i && ./configure && make check
    ;;
jest) javascript jest --verbose --no-watchman ;;
jest_json)
    javascript jest --silent --json --no-watchman | jq -r '.testResults[].assertionResults[] |
        "[\(.status | ascii_upcase)] \(.ancestorTitles + [.title] | join(" > "))"'
    ;;
tap) javascript mocha -R tap a.test.js ;;
maven)
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId>
        <version>1</version></project>' >pom.xml
    # Offline there is no plugin to run tests with, so these are builds that pass and fail.
    set -x
    mvn --offline -B validate -Dtest=A#good && mvn --offline -B no-such-phase -Dtest=A#bad
    ;;
phpunit)
    echo '<?php namespace Acme; class SumTest extends \PHPUnit\Framework\TestCase {
        function testIsGood() { $this->assertTrue(true); } function testIsBad() { $this->fail(); }
        function testIsLater() { $this->markTestSkipped(); } }' >SumTest.php
    phpunit --testdox --colors=never SumTest.php
    ;;
ruby_unit)
    echo 'require "test/unit"; class A < Test::Unit::TestCase
        def test_good; end; def test_bad; flunk; end; test("is later") { omit }; end' >a.rb
    ruby a.rb -v
    ;;
minitest)
    echo 'require "minitest/autorun"; class A < Minitest::Test
        define_method("test_: is good. ") {}; define_method("test_: is bad. ") { flunk }; end' >a.rb
    ruby a.rb -v
    ;;
rspec_transformed_json)
    echo 'describe("a") { it("is good") {}; it("is bad") { raise }; it("is later") }' >a_spec.rb
    rspec a_spec.rb --no-color --format json | jq -r '.examples[] | "\(.description) - \(.id) - \(.status)"'
    ;;
cucumber)
    mkdir features
    echo 'Given("good") {}; Given("bad") { raise }' >features/steps.rb
    for last in good bad; do
        printf 'Feature: a\nScenario: a\nGiven good\nAnd good\nAnd %s\n' $last >features/$last.feature
        printf 'features/%s.feature ' $last
        CUCUMBER_PUBLISH_QUIET=true cucumber --no-color --format progress features/$last.feature
    done
    ;;
esac
