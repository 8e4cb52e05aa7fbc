// Usage: Locks CASE. Two threads each take a lock, and then the other's. It prints "ready" once both wait.
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

public class Locks {
  static final Object accounts = new Object(), journal = new Object();
  static final ReentrantLock ledger = new ReentrantLock();
  static final ReentrantReadWriteLock index = new ReentrantReadWriteLock();
  static final CountDownLatch held = new CountDownLatch(2);
  static String name;

  static void meet() {
    held.countDown();
    while (held.getCount() > 0) Thread.onSpinWait();
  }

  static void transfer() {
    if (name.equals("concurrent")) {
      index.writeLock().lock();
      meet();
      ledger.lock();
    }
    synchronized (accounts) {
      meet();
      if (name.equals("mixed")) ledger.lock();
      try {
        if (name.equals("timed")) ledger.tryLock(1, TimeUnit.DAYS);
      } catch (InterruptedException e) {
        return;
      }
      synchronized (journal) {}
    }
  }

  static void audit() {
    ledger.lock();
    synchronized (journal) {
      meet();
      if (name.equals("concurrent")) index.readLock().lock();
      synchronized (accounts) {}
    }
  }

  public static void main(String[] args) throws Exception {
    name = args[0];
    Thread[] threads = {new Thread(Locks::transfer, "transfer"), new Thread(Locks::audit, "audit")};
    for (Thread t : threads) t.start();
    held.await();
    for (Thread t : threads) while (t.getState() == Thread.State.RUNNABLE) Thread.sleep(10);
    System.out.println("ready");
  }
}
